"""Score and rank in plain JSON, with the keys of the gRPC request's plain form."""

from collections.abc import Container, Iterator
from typing import Any

import numpy as np
from aiohttp import web

from shortlist.errors import InputError, NotFoundError, ShortlistError
from shortlist.inputs.limits import check_candidates, check_columns
from shortlist.inputs.request import Call, as_request
from shortlist.results import Answer
from shortlist.server.admission.tickets import TICKET
from shortlist.server.core import decoding_costs
from shortlist.server.http.bodies import CORE, json_reply, read_body
from shortlist.server.http.json_numbers import parse_numbers_apart
from shortlist.server.json_fields import check_keys, count, option

_SCORE_KEYS = (
    *("model", "version", "rows", "context", "ids", "user", "items"),
    *("raw", "stages", "timeout_ms", "request_id"),
)
_RANK_KEYS = (*_SCORE_KEYS, "top_k", "output", "all_items", "exclude", "pin", "explain")
_DECODING = decoding_costs()


def routes() -> list[web.RouteDef]:
    return [
        web.post("/v1/score", _score),
        web.post("/v1/rank", _rank),
        web.get("/v1/models", _status),
        web.get("/v1/models/{model}", _describe),
        web.get("/v1/models/{model}/versions/{version}", _describe),
    ]


def routes_without_features() -> list[web.RouteDef]:
    return [web.post(path, _no_features) for path in ("/v1/events", "/v1/features")]


async def _no_features(_: web.Request) -> web.Response:
    raise NotFoundError(
        "this server has no live features; put features.toml at the root of its repository, "
        "and restart it"
    )


async def _score(request: web.Request) -> web.Response:
    scores = await request.app[CORE].score(await _read(request, _SCORE_KEYS))
    return json_reply({"scores": scores.values, **_remarks(scores)})


async def _rank(request: web.Request) -> web.Response:
    ranking = await request.app[CORE].rank(await _read(request, _RANK_KEYS))
    reply: dict[str, Any] = {} if ranking.ids is None else {"ids": ranking.ids}
    reply.update(indices=ranking.indices, scores=ranking.scores)
    if ranking.unknown or not ranking.scored.all():
        reply["unscored"] = ranking.indices[~ranking.scored]
    if ranking.contributions is not None:
        reply["contributions"] = ranking.contributions
    return json_reply(reply | _remarks(ranking))


async def _status(request: web.Request) -> web.Response:
    return json_reply({"versions": request.app[CORE].status()})


async def _describe(request: web.Request) -> web.Response:
    path = request.match_info
    model = request.app[CORE].describe(path["model"], path.get("version", ""))
    return json_reply({"name": model.name, "version": model.version, **vars(model.schema)})


def _remarks(answer: Answer) -> dict[str, Any]:
    remarks: dict[str, Any] = {
        "outputs": answer.outputs,
        "versions": dict(answer.versions),
        "request_id": answer.request_id,
    }
    if answer.decisions:
        remarks["decisions"] = {str(at): what for at, what in answer.decisions.items()}
    sometimes = ("flags", "fresh", "unknown", "stages")
    return remarks | {key: value for key in sometimes if (value := getattr(answer, key))}


async def _read(request: web.Request, keys: tuple[str, ...]) -> Call:
    core, ticket = request.app[CORE], TICKET.get()

    def read() -> Call:
        body = parse_numbers_apart(text, _holders)
        check_keys(body, keys)
        return _call(body, core.settings.max_candidates, ticket.arrived)

    try:
        text = await read_body(request)
        call = await core.decode(read, len(text), _DECODING)
    except ShortlistError as error:
        core.reject(error)
        raise
    ticket.deadline = call.request.deadline
    return call


def _holders(body: dict[str, Any]) -> Iterator[tuple[Any, Container[str]]]:
    yield body, ("rows",)
    columns = body.get("rows")
    yield columns, columns if isinstance(columns, dict) else ()
    yield body.get("context"), ()
    yield body.get("items"), ()


def _call(body: dict[str, Any], most: int, start: float) -> Call:
    context, lists = option(body, "context", dict), {}
    for key in "ids", "exclude", "pin":
        lists[key] = option(body, key, list)
        check_candidates(len(lists[key] or ()), most)
    check_columns(len(context or ()))
    rows, items = _table(body, "rows", most), _table(body, "items", most)
    raw, stages, all_items, explain = (
        option(body, key, bool) or False for key in ("raw", "stages", "all_items", "explain")
    )
    if rows is None and lists["ids"] is None and not all_items:
        raise InputError("expected rows, ids or both, found neither")
    request = as_request(
        rows,
        context,
        lists["ids"],
        body.get("user"),
        items,
        raw,
        stages=stages,
        all_items=all_items,
        exclude=lists["exclude"],
        pin=lists["pin"],
        explain=explain,
        request_id=option(body, "request_id", str) or "",
    )
    if (milliseconds := count(body, "timeout_ms")) is not None:
        request.deadline = start + milliseconds / 1000
    numbered = type(body.get("version")) is int
    version = str(body["version"]) if numbered else option(body, "version", str)
    model = option(body, "model", str)
    return Call(
        model or "",
        request,
        version or "",
        count(body, "top_k"),
        option(body, "output", str),
        packed=False,
    )


def _table(body: dict[str, Any], key: str, most: int) -> Any:
    """A list of rows or an object of columns, refused by its counts before anything is built."""
    table = body.get(key)
    if isinstance(table, np.ndarray):
        check_candidates(len(table), most)
        if table.ndim == 1:
            raise InputError("expected every row as a list or an object, found a number", 0)
        check_columns(table.shape[1])
    elif isinstance(table, dict):
        check_columns(len(table))
        for name, column in table.items():
            listed = column if isinstance(column, np.ndarray) else option(table, name, list) or ()
            check_candidates(len(listed), most)
    elif rows := option(body, key, list):
        check_candidates(len(rows), most)
        check_columns(len(rows[0]) if isinstance(rows[0], list | dict) else 0)
    return table
