"""Decides, when a pipeline loads, what each name in its rules stands for.

In order: an earlier stage, an input of a model, an item attribute, a live feature, a name listed in
`sent`, and the built-in `id` and `user`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Literal

from shortlist.errors import ModelError, preview
from shortlist.inputs.binding import Names
from shortlist.pipeline.declaration import (
    CapStage,
    Declaration,
    ModelStage,
    ScoringStage,
    Stage,
    uses_of,
)
from shortlist.pipeline.expression import Reference, Uses
from shortlist.schema import Input, Schema

SESSION_SUFFIX = ":codes"
"""Ends the name of the input that live features fill with a session's exact entries."""


@dataclass(frozen=True)
class Meaning:
    kind: Literal["input", "session", "attribute", "id", "user"]
    name: str = ""
    """As the pipeline's schema or the model's attributes spell it."""
    spec: Input | None = None


class RuleNames:
    """`meanings` has every name that is not a stage, and `schema` the inputs that they add."""

    def __init__(
        self,
        declaration: Declaration,
        schema: Schema,
        outputs: Mapping[str, Sequence[str]],
        attributes: Sequence[str],
        live: Sequence[Input],
    ) -> None:
        """`schema` has the inputs of the models, and `outputs` the outputs of each by stage."""
        self._declaration, self._outputs, self._attributes = declaration, outputs, attributes
        self._inputs, self._live = list(schema.inputs), live
        self._id_names = ["id", "item_id", *([schema.item_key.column] if schema.item_key else [])]
        self.meanings: dict[str, Meaning] = {}
        earlier: dict[str, Stage] = {}
        for number, stage in enumerate(declaration.stages, 1):
            try:
                self._check_stage(stage, earlier)
            except ModelError as error:
                raise ModelError(f"stage {number} ({stage.name!r}): {error}") from None
            earlier[stage.name] = stage
        self.schema = replace(schema, inputs=tuple(self._inputs))

    def _check_stage(self, stage: Stage, earlier: Mapping[str, Stage]) -> None:
        scoring = {name: s for name, s in earlier.items() if isinstance(s, ScoringStage)}
        if isinstance(stage, ModelStage):
            if stage.output is not None or stage.keep or stage is self._declaration.last_scoring:
                self._check_output(stage, stage.output)
        elif isinstance(stage, CapStage) or (stage.keep and not isinstance(stage, ScoringStage)):
            self._check_output([*scoring.values()][-1], None)
        uses = uses_of(stage)
        for reference in sorted(uses.every, key=str):
            name, output = reference
            if name in scoring:
                self._check_output(scoring[name], output)
                spec = None
            elif output is not None:
                raise self._unknown(name, scoring)
            else:
                meaning = self._meaning(reference, uses)
                if meaning is None:
                    raise self._unknown(name, scoring)
                self.meanings[name], spec = meaning, meaning.spec
            _check_use(reference, spec, uses, self.meanings.get(name))

    def _check_output(self, stage: ScoringStage, output: str | None) -> None:
        known = self._outputs.get(stage.name, ())
        undecided = isinstance(stage, ModelStage) and stage.output is None and len(known) > 1
        if undecided if output is None else output not in known:
            raise ModelError(
                f"expected one of the outputs of {stage.name!r} "
                f"({preview(known, 20) or 'a blend has none'}), found {output or 'none named'}"
            )

    def _meaning(self, reference: Reference, uses: Uses) -> Meaning | None:
        name = reference[0]
        if reference in uses.lists and (session := _find(self._live, name + SESSION_SUFFIX)):
            return Meaning("session", session.name, self._require(session))
        spec = _find(self._inputs, name)
        if spec is not None and spec.scope in ("candidate", "context"):
            return Meaning("input", spec.name, self._require(spec))
        if (at := Names(self._attributes).find(name)) is not None:
            return Meaning("attribute", self._attributes[at])
        if spec := _find(self._live, name):
            return Meaning("input", spec.name, self._require(spec))
        if name in self._declaration.sent and _find(self._inputs, name) is None:
            spec = Input(name, "category" if reference in uses.texts else "float64")
            if reference in uses.lists:
                spec = Input(name, "int64", (-1,), "context")
            return Meaning("input", name, self._require(spec))
        if name in self._id_names:
            return Meaning("id")
        return Meaning("user") if name in ("user", "user_id") else None

    def _require(self, spec: Input) -> Input:
        """Callers must now send this input, even if no model uses it."""
        at = next((at for at, i in enumerate(self._inputs) if i.name == spec.name), None)
        if at is None:
            self._inputs.append(spec)
        else:
            self._inputs[at] = replace(self._inputs[at], used=True)
        return spec

    def _unknown(self, name: str, scoring: Mapping[str, Stage]) -> ModelError:
        stored = _find(self._inputs, name)
        if stored is not None and stored.scope == "item":
            advice = f"compile the model with --attributes {stored.name}"
            return ModelError(f"{name!r} is stored in a form that rules cannot read; {advice}")
        if stored is not None and stored.scope == "user":
            advice = "send it in context under another name, and list that in sent"
            return ModelError(f"rules cannot read {name!r} from the user's profile; {advice}")
        if _find(self._live, name + SESSION_SUFFIX):
            return ModelError(f"{name!r} is a session; test it as in `id in {name}`")
        known = [*scoring, *self._attributes, *self._declaration.sent]
        known += [i.name.removesuffix(SESSION_SUFFIX) for i in (*self._inputs, *self._live)]
        near = "".join(f"did you mean {n!r}? " for n in get_close_matches(name, known, 1))
        return ModelError(
            f"{name!r} is not an earlier stage, an input, an item attribute or a live feature; "
            f"{near}the earlier stages are {preview(scoring, 32) or 'none'}; if callers send it "
            f'only for the rules, put sent = ["{name}"] at the top'
        )


def _find(inputs: Sequence[Input], name: str) -> Input | None:
    at = Names([spec.name for spec in inputs]).find(name)
    return None if at is None else inputs[at]


def _check_use(
    reference: Reference, spec: Input | None, uses: Uses, meaning: Meaning | None
) -> None:
    """A list is only tested with `in`. What an attribute holds shows when the version warms up."""
    if meaning is not None and meaning.kind == "attribute":
        return
    is_list = spec is not None and spec.width != 1
    if reference in uses.lists and not (spec is not None and spec.shape):
        raise ModelError(f"expected a list or a session after `in`, found {reference[0]!r}")
    if is_list and reference in uses.numbers | uses.values:
        raise ModelError(f"{reference[0]!r} is a list, which can only follow `in`")
