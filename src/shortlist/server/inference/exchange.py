"""One inference call, as both transports see it once they have decoded it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shortlist.errors import InputError, preview
from shortlist.inputs.ids import as_id
from shortlist.inputs.request import Call
from shortlist.results import Ranking, Scores
from shortlist.server.core import Core
from shortlist.server.inference.inputs import IDS, USER, read_request
from shortlist.server.inference.tensors import InputTensor, Output
from shortlist.server.json_fields import count, option

SCORE, INDICES, STAGE = "score", "indices", "stage."
_UNSUPPORTED = ("classification", "shared_memory_region")


@dataclass(slots=True)
class Question:
    call: Call
    outputs: Sequence[str]
    """Empty for all."""
    ranks: bool


@dataclass(slots=True)
class Reply:
    model: str
    version: str
    parameters: dict[str, str | int]
    outputs: Mapping[str, Output]


def read_question(
    core: Core,
    model: str,
    version: str,
    tensors: Sequence[InputTensor],
    outputs: Mapping[str, Mapping[str, Any]],
    parameters: Mapping[str, Any],
    deadline: float | None = None,
) -> Question:
    """`outputs` holds the parameters of each requested output."""
    most = core.settings.max_candidates
    request = read_request(tensors, lambda: core.describe(model, version).schema, most)
    request.deadline = deadline
    call = Call(model, request, version)
    if parameters:
        _apply(parameters, call)
    for name, options in outputs.items():
        if used := [key for key in _UNSUPPORTED if key in options]:
            raise InputError(f"output {preview([name])}: {used[0]} is not supported; leave it out")
        request.stages |= name.startswith(STAGE)
    ranks = call.top_k is not None or call.output is not None or INDICES in outputs
    return Question(call, list(outputs), ranks)


def _apply(parameters: Mapping[str, Any], call: Call) -> None:
    """Others are ignored, since clients and proxies add their own."""
    request = call.request
    call.top_k = count(parameters, "top_k")
    call.output = option(parameters, "output", str)
    request.raw = option(parameters, "raw", bool) or False
    request.stages = option(parameters, "stages", bool) or False
    if parameters.get(USER) is not None:
        if request.user is not None:
            raise InputError("expected the user as a tensor or as a parameter, found both")
        request.user = as_id(parameters[USER])
    if microseconds := count(parameters, "timeout"):
        request.deadline = min(request.deadline or np.inf, time.monotonic() + microseconds / 1e6)


async def answer(core: Core, question: Question) -> Reply:
    result = await (core.rank if question.ranks else core.score)(question.call)
    outputs = _outputs(result)
    if question.outputs:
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
    return Reply(model, version, _parameters(result), outputs)


def _outputs(result: Scores | Ranking) -> dict[str, Output]:
    values = np.asarray(result.values if isinstance(result, Scores) else result.scores, np.float64)
    outputs: dict[str, Output] = {SCORE: values}
    outputs.update(zip(result.outputs, [values] if values.ndim == 1 else values.T, strict=True))
    if isinstance(result, Ranking):
        outputs[INDICES] = result.indices
        if result.ids is not None:
            outputs[IDS] = _ids(result.ids)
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
    return parameters
