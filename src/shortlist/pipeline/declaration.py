"""Reads pipeline.toml, and checks all that can be checked without the models."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from shortlist.errors import ModelError, preview
from shortlist.pipeline.expression import Expression, Uses, parse_expression
from shortlist.system.toml_files import read_toml

PIPELINE_FILE = "pipeline.toml"
MAX_STAGES = 32

_Count = Annotated[int, Field(ge=1, lt=2**32)]
_Name = Annotated[str, Field(min_length=1, max_length=128)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _CapEntry(_Strict):
    by: _Name
    most: _Count
    window: _Count | None = None


class _StageEntry(_Strict):
    name: _Name | None = None
    model: _Name | None = None
    version: str | int = ""
    output: str | None = None
    raw: bool = False
    inputs: list[str] | None = None
    blend: str | None = None
    filter: str | None = None
    cap: _CapEntry | None = None
    keep: _Count | None = None


class _PipelineFile(_Strict):
    format: Literal[1] = 1
    top_k: _Count | None = None
    fallback: bool = False
    sent: list[_Name] = []
    stage: Annotated[list[_StageEntry], Field(min_length=1, max_length=MAX_STAGES)]


@dataclass(frozen=True, eq=False)
class ModelStage:
    name: str
    keep: int | None
    """How many of the best candidates go on to the next stage."""
    model: str
    version: str
    output: str | None
    """Which of several outputs is the stage's score."""
    raw: bool
    inputs: tuple[str, ...] | None
    """The pipeline's names for the model's inputs, in the model's order."""


@dataclass(frozen=True, eq=False)
class BlendStage:
    name: str
    keep: int | None
    expression: Expression


@dataclass(frozen=True, eq=False)
class FilterStage:
    name: str
    keep: int | None
    expression: Expression


@dataclass(frozen=True, eq=False)
class CapStage:
    name: str
    keep: int | None
    by: str
    most: int
    window: int | None
    """How many places in a row the limit holds for. None is the whole ranking."""


Stage = ModelStage | BlendStage | FilterStage | CapStage
ScoringStage = ModelStage | BlendStage


def uses_of(stage: Stage) -> Uses:
    """What a stage's rule reads."""
    if isinstance(stage, CapStage):
        return Uses(values={(stage.by, None)}, texts={(stage.by, None)})
    return Uses() if isinstance(stage, ModelStage) else stage.expression.uses


@dataclass(frozen=True)
class Declaration:
    stages: tuple[Stage, ...]
    top_k: int | None
    fallback: bool
    sent: tuple[str, ...]
    """Columns and context that only the rules read."""
    last_scoring: ScoringStage


def read_declaration(path: Path) -> Declaration:
    file = read_toml(_PipelineFile, path, ModelError)
    stages: list[Stage] = []
    for number, entry in enumerate(file.stage, 1):
        try:
            stages.append(_stage(entry, [stage.name for stage in stages]))
            _check_place(stages)
        except ModelError as error:
            raise ModelError(f"{path}: stage {number}: {error}") from None
    if stages[-1].keep is not None:
        raise ModelError(f"{path}: no stage follows the last one's keep; set top_k at the top")
    scoring = [stage for stage in stages if isinstance(stage, ScoringStage)]
    if not scoring:
        raise ModelError(f"{path}: no stage gives a score; add a model or a blend")
    return Declaration(tuple(stages), file.top_k, file.fallback, tuple(file.sent), scoring[-1])


def _stage(entry: _StageEntry, earlier: list[str]) -> Stage:
    kinds = entry.model_fields_set & {"model", "blend", "filter", "cap"}
    if len(kinds) != 1:
        raise ModelError("expected exactly one of model, blend, filter and cap")
    (kind,) = kinds
    name = entry.name or entry.model or kind
    if name in earlier and not entry.name and kind in ("filter", "cap"):
        name = f"{kind}_{len(earlier) + 1}"
    if name in earlier:
        raise ModelError(f"an earlier stage is called {name!r} too; give one of them a name")
    if entry.model is not None:
        inputs = None if entry.inputs is None else tuple(entry.inputs)
        version = str(entry.version)
        return ModelStage(name, entry.keep, entry.model, version, entry.output, entry.raw, inputs)
    if extra := entry.model_fields_set - {"name", kind, "keep"}:
        raise ModelError(f"{preview(sorted(extra))} applies to a model, not to a {kind}")
    if entry.blend is not None:
        return BlendStage(name, entry.keep, parse_expression(entry.blend))
    if entry.cap is None:
        return FilterStage(name, entry.keep, parse_expression(entry.filter or "", condition=True))
    if entry.cap.window is not None and entry.cap.window <= entry.cap.most:
        raise ModelError("the cap's window is no more than its most, so it would limit nothing")
    return CapStage(name, entry.keep, entry.cap.by, entry.cap.most, entry.cap.window)


def _check_place(stages: list[Stage]) -> None:
    """Whether the last of these stages can follow the others."""
    *earlier, stage = stages
    if isinstance(stage, ScoringStage):
        for before in reversed(earlier):
            if before.keep or isinstance(before, ScoringStage):
                break
            if isinstance(before, CapStage):
                raise ModelError(
                    f"its scores would undo the order of {before.name!r}; put the cap after it, "
                    "or give the cap a keep"
                )
    ordered = any(isinstance(before, ScoringStage) for before in stages)
    if not ordered and (stage.keep or isinstance(stage, CapStage)):
        raise ModelError("a cap or a keep needs an order; put a model or a blend before it")
