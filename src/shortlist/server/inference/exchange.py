"""One inference call, as both transports see it once they have decoded it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shortlist.errors import InputError, preview
from shortlist.inputs.ids import as_id
from shortlist.inputs.request import Call, Request, check_request_id
from shortlist.results import Ranking, Scores
from shortlist.server.core import Core
from shortlist.server.inference.inputs import EXCLUDE, IDS, PIN, USER, read_request
from shortlist.server.inference.tensors import InputTensor, Output
from shortlist.server.json_fields import count, option
from shortlist.server.triton import outputs as triton

SCORE, INDICES, CONTRIBUTIONS, STAGE = "score", "indices", "contributions", "stage."
_UNSUPPORTED = ("classification", "shared_memory_region")


@dataclass(slots=True)
class Envelope:
    """All of a request but its input tensors."""

    model: str
    version: str
    id: str
    outputs: Mapping[str, Mapping[str, Any]]
    """The parameters of each requested output."""
    parameters: Mapping[str, Any]


@dataclass(slots=True)
class Question:
    call: Call
    id: str
    outputs: Sequence[str]
    """Empty for all."""
    ranks: bool


@dataclass(slots=True)
class Reply:
    model: str
    version: str
    id: str
    parameters: dict[str, str | int]
    outputs: Mapping[str, Output]


def read_question(
    core: Core,
    envelope: Envelope,
    tensors: Sequence[InputTensor],
    arrived: float,
    deadline: float | None = None,
) -> Question:
    model, version, parameters = envelope.model, envelope.version, envelope.parameters
    request = read_request(
        tensors,
        lambda: core.describe(model, version).schema,
        core.settings.max_candidates,
        option(parameters, "all_items", bool) or False,
    )
    request.deadline, top_k, output = deadline, None, None
    request.request_id = usable_request_id(envelope.id)
    if parameters:
        _apply(parameters, request, arrived)
        top_k, output = count(parameters, "top_k"), option(parameters, "output", str)
    for name, options in envelope.outputs.items():
        if used := [key for key in _UNSUPPORTED if key in options]:
            raise InputError(f"output {preview([name])}: {used[0]} is not supported; leave it out")
        request.stages |= name.startswith(STAGE)
        request.explain |= name == CONTRIBUTIONS
    ranks = (
        any(part is not None for part in (top_k, output, request.exclude, request.pin))
        or request.all_items
        or request.explain
        or INDICES in envelope.outputs
    )
    call = Call(model, request, version, top_k, output, packed=False)
    return Question(call, envelope.id, list(envelope.outputs), ranks)


def usable_request_id(given: str) -> str:
    """The protocol's id is free text. It always comes back, but names the request only if plain."""
    try:
        check_request_id(given)
    except InputError:
        return ""
    return given


def _apply(parameters: Mapping[str, Any], request: Request, arrived: float) -> None:
    """Others are ignored, since clients and proxies add their own."""
    request.raw, request.stages, request.explain = (
        option(parameters, key, bool) or False for key in ("raw", "stages", "explain")
    )
    for key in EXCLUDE, PIN:
        if key in parameters:
            raise InputError(f"expected {key} as an input tensor of ids, found a parameter")
    if request_id := option(parameters, "request_id", str):
        check_request_id(request_id)
        request.request_id = request_id
    if parameters.get(USER) is not None:
        if request.user is not None:
            raise InputError("expected the user as a tensor or as a parameter, found both")
        request.user = as_id(parameters[USER])
    if microseconds := count(parameters, "timeout"):
        request.deadline = min(request.deadline or np.inf, arrived + microseconds / 1e6)


async def answer(core: Core, question: Question) -> Reply:
    call, ranks, config = question.call, question.ranks, core.triton_config(question.call.model)
    configured = triton.wanted_outputs(config, question.outputs) if config else ()
    if config and triton.explains(config, configured):
        call.request.explain = ranks = True
    result = await (core.rank if ranks else core.score)(call)
    outputs = {} if configured and not (question.outputs or question.ranks) else _outputs(result)
    if config:
        outputs |= triton.configured_outputs(config, configured, result, question.ranks)
    if question.outputs and question.outputs != [*outputs]:
        # A stage that a fall-back skipped is absent, and that is no fault of the caller's.
        asked = [
            name
            for name in question.outputs
            if name in outputs or not (result.flags and name.startswith(STAGE))
        ]
        if unknown := [name for name in asked if name not in outputs]:
            raise InputError(
                f"expected outputs among {preview(outputs, 20)}, found {preview(unknown)}"
            )
        outputs = {name: outputs[name] for name in asked}
    model, version = next(iter(result.versions.items()))
    return Reply(model, version, question.id or result.request_id, _parameters(result), outputs)


def _outputs(result: Scores | Ranking) -> dict[str, Output]:
    values = np.asarray(result.values if isinstance(result, Scores) else result.scores, np.float64)
    outputs: dict[str, Output] = {SCORE: values}
    if values.ndim == 1:
        outputs[result.outputs[0]] = values
    else:
        outputs.update(zip(result.outputs, values.T, strict=True))
    if isinstance(result, Ranking):
        outputs[INDICES] = result.indices
        if result.ids is not None:
            outputs[IDS] = _ids(result.ids)
        if result.contributions is not None:
            outputs[CONTRIBUTIONS] = np.asarray(result.contributions, np.float64)
    for name, stage in result.stages.items():
        outputs[STAGE + name] = np.asarray(stage, np.float64)
    return outputs


def _ids(ids: list[Any]) -> Output:
    if ids and isinstance(ids[0], str):
        return ids
    return np.array(ids, np.int64 if max(ids, default=0) < 2**63 else np.uint64)


def _parameters(result: Scores | Ranking) -> dict[str, str | int]:
    parameters: dict[str, str | int] = {}
    if len(result.versions) > 1:
        parameters.update({f"version.{name}": value for name, value in result.versions.items()})
    if result.flags:
        parameters["flags"] = ",".join(result.flags)
    if result.fresh or result.unknown:
        parameters.update(fresh=result.fresh, unknown=result.unknown)
    if result.decisions:
        parameters["decisions"] = json.dumps(dict(result.decisions))
    return parameters
