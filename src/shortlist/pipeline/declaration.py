"""Reads pipeline.toml, and checks all that can be checked without the models."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from shortlist.errors import ModelError, preview
from shortlist.pipeline.expression import Expression, parse_expression
from shortlist.system.toml_files import read_toml

PIPELINE_FILE = "pipeline.toml"
MAX_STAGES = 32

_Count = Annotated[int, Field(ge=1, lt=2**32)]
_Name = Annotated[str, Field(min_length=1, max_length=128)]


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    name: _Name | None = None
    model: _Name | None = None
    version: str | int = ""
    output: str | None = None
    raw: bool = False
    inputs: list[str] | None = None
    blend: str | None = None
    keep: _Count | None = None


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    format: Literal[1] = 1
    top_k: _Count | None = None
    fallback: bool = False
    stage: Annotated[list[_Entry], Field(min_length=1, max_length=MAX_STAGES)]


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class BlendStage:
    name: str
    keep: int | None
    blend: Expression


Stage = ModelStage | BlendStage


@dataclass(frozen=True)
class Declaration:
    stages: tuple[Stage, ...]
    top_k: int | None
    fallback: bool


def read_declaration(path: Path) -> Declaration:
    file = read_toml(_File, path, ModelError)
    stages: list[Stage] = []
    for number, entry in enumerate(file.stage, 1):
        try:
            stages.append(_stage(entry, [stage.name for stage in stages]))
        except ModelError as error:
            raise ModelError(f"{path}: stage {number}: {error}") from None
    if stages[-1].keep is not None:
        raise ModelError(f"{path}: no stage follows the last one's keep; set top_k at the top")
    return Declaration(tuple(stages), file.top_k, file.fallback)


def _stage(entry: _Entry, earlier: list[str]) -> Stage:
    name = entry.name or entry.model or "blend"
    if name in earlier:
        raise ModelError(f"an earlier stage is called {name!r} too; give one of them a name")
    if entry.model is not None and entry.blend is None:
        inputs = None if entry.inputs is None else tuple(entry.inputs)
        version = str(entry.version)
        return ModelStage(name, entry.keep, entry.model, version, entry.output, entry.raw, inputs)
    if entry.model is not None or entry.blend is None:
        raise ModelError("expected either model or blend")
    if extra := entry.model_fields_set - {"name", "blend", "keep"}:
        raise ModelError(f"{preview(sorted(extra))} applies to a model, not to a blend")
    blend = parse_expression(entry.blend)
    if unknown := {stage for stage, _ in blend.references}.difference(earlier):
        raise ModelError(
            f"the blend uses {preview(sorted(unknown))}, but the earlier stages are "
            f"{preview(earlier, MAX_STAGES) or 'none'}"
        )
    return BlendStage(name, entry.keep, blend)
