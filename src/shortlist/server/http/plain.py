"""Score and rank in plain JSON, with the keys of the gRPC request's plain form."""

import time
from typing import Any

from aiohttp import web

from shortlist.errors import InputError, NotFoundError, ShortlistError, TooLargeError
from shortlist.inputs.request import Call, as_request
from shortlist.results import Answer
from shortlist.server.http.bodies import CORE, json_reply, read_json
from shortlist.server.json_fields import check_keys, count, option
from shortlist.wire.requests import MAX_COLUMNS, check_candidates

_SCORE_KEYS = (
    *("model", "version", "rows", "context", "ids", "user", "items"),
    *("raw", "stages", "timeout_ms"),
)
_RANK_KEYS = (*_SCORE_KEYS, "top_k", "output")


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
    if ranking.unknown:
        reply["unscored"] = ranking.indices[~ranking.scored]
    return json_reply(reply | _remarks(ranking))


async def _status(request: web.Request) -> web.Response:
    return json_reply({"versions": request.app[CORE].status()})


async def _describe(request: web.Request) -> web.Response:
    path = request.match_info
    model = request.app[CORE].describe(path["model"], path.get("version", ""))
    return json_reply({"name": model.name, "version": model.version, **vars(model.schema)})


def _remarks(answer: Answer) -> dict[str, Any]:
    remarks = {"outputs": answer.outputs, "versions": dict(answer.versions)}
    sometimes = ("flags", "fresh", "unknown", "stages")
    return remarks | {key: value for key in sometimes if (value := getattr(answer, key))}


async def _read(request: web.Request, keys: tuple[str, ...]) -> Call:
    core, start = request.app[CORE], time.monotonic()
    try:
        body = await read_json(request)
        check_keys(body, keys)
        return _call(body, core.settings.max_candidates, start)
    except ShortlistError as error:
        core.reject(error)
        raise


def _call(body: dict[str, Any], most: int, start: float) -> Call:
    context, ids = option(body, "context", dict), option(body, "ids", list)
    check_candidates(len(ids or ()), most)
    _check_columns(len(context or ()))
    rows, items = _table(body, "rows", most), _table(body, "items", most)
    if rows is None and ids is None:
        raise InputError("expected rows, ids or both, found neither")
    raw = option(body, "raw", bool) or False
    request = as_request(rows, context, ids, body.get("user"), items, raw)
    request.stages = option(body, "stages", bool) or False
    if (milliseconds := count(body, "timeout_ms")) is not None:
        request.deadline = start + milliseconds / 1000
    numbered = type(body.get("version")) is int
    version = str(body["version"]) if numbered else option(body, "version", str)
    model = option(body, "model", str)
    return Call(
        model or "", request, version or "", count(body, "top_k"), option(body, "output", str)
    )


def _table(body: dict[str, Any], key: str, most: int) -> Any:
    """A list of rows or an object of columns, refused by its counts before anything is built."""
    table = body.get(key)
    if isinstance(table, dict):
        _check_columns(len(table))
        for name in table:
            check_candidates(len(option(table, name, list) or ()), most)
    elif rows := option(body, key, list):
        check_candidates(len(rows), most)
        _check_columns(len(rows[0]) if isinstance(rows[0], list | dict) else 0)
    return table


def _check_columns(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise TooLargeError(f"expected at most {MAX_COLUMNS} columns, found {columns}")
