"""Reranking of texts, in the shape that Cohere's and Jina's clients send."""

from collections.abc import Sequence
from math import isnan
from typing import Any

from aiohttp import web

from shortlist.errors import InputError, ShortlistError, preview
from shortlist.inputs.limits import check_candidates
from shortlist.inputs.request import Call, as_request
from shortlist.schema import Description
from shortlist.server.http.bodies import CORE, json_reply, read_json
from shortlist.server.json_fields import check_keys, count, option

_KEYS = (
    *("model", "query", "documents", "top_n"),
    *("return_documents", "rank_fields", "max_tokens_per_doc"),
)
_FIXED = {"max_chunks_per_doc": 1, "truncation": True}
"""Options that are taken only with the value that says what Shortlist does anyway."""


def routes() -> list[web.RouteDef]:
    return [web.post(f"/{version}/rerank", _rerank) for version in ("v1", "v2")]


async def _rerank(request: web.Request) -> web.Response:
    core = request.app[CORE]
    try:
        body = {
            key: value for key, value in (await read_json(request)).items() if value is not None
        }
        check_keys({k: v for k, v in body.items() if _FIXED.get(k) != v}, _KEYS)
        documents, echoes = option(body, "documents", list), option(body, "return_documents", bool)
        if documents is None:
            raise InputError("expected documents, a list of strings or of objects with a text")
        check_candidates(len(documents), core.settings.max_candidates)
        model = core.describe(option(body, "model", str) or "")
        scorer = core.scorer(model.name)
        call = _call(body, documents, model, getattr(scorer, "attribute_names", ()))
        _check_length(count(body, "max_tokens_per_doc"), scorer)
    except ShortlistError as error:
        core.reject(error)
        raise
    ranking = await core.rank(call)
    results = []
    for index, score in zip(ranking.indices.tolist(), ranking.scores.tolist(), strict=True):
        if isnan(score):  # As for one that a pipeline cut. These clients expect a number.
            continue
        results.append({"index": index, "relevance_score": score})
        if echoes:
            document = documents[index]
            results[-1]["document"] = {"text": document} if isinstance(document, str) else document
    reply = {"id": ranking.request_id, "model": call.model, "results": results}
    return json_reply(reply | ({"meta": {"warnings": ranking.flags}} if ranking.flags else {}))


def _check_length(wanted: int | None, scorer: Any) -> None:
    """Frameworks send a generous limit by default, which changes nothing."""
    members = getattr(scorer, "members", None)
    models = [scorer] if members is None else [member.scorer for member in members.values()]
    most = max(getattr(model.engine, "max_tokens", 0) for model in models)
    if wanted is not None and wanted < most:
        raise InputError(
            f"expected max_tokens_per_doc of at least {most}, where the model cuts a pair anyway, "
            f"found {wanted}; leave it out, or send shorter texts"
        )


def _call(
    body: dict[str, Any], documents: list[Any], model: Description, attributes: Sequence[str]
) -> Call:
    schema = model.schema
    queries = [i.name for i in schema.scoped("context", "user") if i.dtype == "text"]
    texts = [i.name for i in schema.scoped("candidate", "item") if i.dtype == "text"]
    if len(queries) != 1 or len(texts) != 1 or len(schema.outputs) != 1:
        raise InputError(
            f"{model.name!r} does not give one score for a query and a text; call /v1/rank"
        )
    if (query := option(body, "query", str)) is None:
        raise InputError("expected query, a string")
    fields = option(body, "rank_fields", list) or ["text"]
    columns = {texts[0]: [_text(document, fields, row) for row, document in enumerate(documents)]}
    # An object's other fields can feed a pipeline's earlier stages and its rules.
    objects = [document if isinstance(document, dict) else {} for document in documents]
    for name in *(spec.name for spec in schema.scoped("candidate", "item")), *attributes:
        if name not in columns and any(name in given for given in objects):
            columns[name] = [given.get(name) for given in objects]
    request = as_request(columns, {queries[0]: query})
    return Call(model.name, request, top_k=count(body, "top_n"), packed=False)


def _text(document: Any, fields: list[Any], row: int) -> Any:
    """The named fields of an object, each on a line."""
    if isinstance(document, str):
        return document
    known = document if isinstance(document, dict) else {}
    parts = [known.get(name) if isinstance(name, str) else None for name in fields[:100]]
    if len(fields) > 100 or not all(isinstance(part, str) for part in parts):
        raise InputError(
            f"expected a string, or an object with text in {preview(fields)}", row, "documents"
        )
    return "\n".join(map(str, parts))
