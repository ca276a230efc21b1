"""The features that `features.toml` declares: sessions, counters and rates."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    model_validator,
)

from shortlist.errors import InputError, preview
from shortlist.features.durations import DAY, seconds
from shortlist.features.state.buckets import LONGEST_WINDOW, SHORTEST_WINDOW, series_mark
from shortlist.features.state.keys import plain_action
from shortlist.schema import Input, fold
from shortlist.system.toml_files import parse_toml, read_text

FEATURES_FILE = "features.toml"
LONGEST_SESSION = 10_000
CODES_SUFFIX = ":codes"
"""Ends the name of the input through which a pipeline's rules read a session."""
_KEY_ALIASES = {"user_id": "user", "item_id": "item"}


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _in_key_order(by: tuple[str, ...]) -> tuple[str, ...]:
    """The user comes first, so that the keys of one request lie side by side in the store."""
    plain = {_KEY_ALIASES.get(name, name) for name in by}
    return tuple(sorted(plain, key=lambda name: (name != "user", name)))


def _window(length: float) -> float:
    if not SHORTEST_WINDOW <= length <= LONGEST_WINDOW:
        raise ValueError(f'expected a window from "1m" to "30d", found {length:.0f} seconds')
    return length


Name = Annotated[str, Field(min_length=1, max_length=200)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_listed)]
Action = Annotated[Name, AfterValidator(plain_action)]
Duration = Annotated[float, BeforeValidator(seconds), Field(ge=1, le=3650 * DAY)]
By = tuple[str, ...]


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Session(_Settings):
    """One value for each of the user's latest events of an action, newest first."""

    action: Action
    length: Annotated[int, Field(ge=1, le=LONGEST_SESSION)]
    value: Literal["item", "code", "mask", "age", "watch_time", "plays"] = "item"
    attribute: Name | None = None
    """Give this attribute of each item, from the bundle, instead of its id."""
    pad: Annotated[int, Field(ge=-(2**31), lt=2**31)] = 0

    @model_validator(mode="after")
    def _one_value(self) -> Self:
        if self.attribute and self.value != "item":
            raise ValueError("expected value or attribute, found both")
        return self


class Counter(_Settings):
    action: Annotated[tuple[Action, ...], BeforeValidator(_listed), Field(min_length=1)]
    by: Annotated[Names, Field(max_length=8), AfterValidator(_in_key_order)]
    window: Annotated[Duration, AfterValidator(_window)]
    sum: Name | None = None
    """Add up this field instead of counting."""

    @model_validator(mode="after")
    def _real_fields(self) -> Self:
        if odd := {"id", "time", "action"}.intersection((*self.by, self.sum)):
            raise ValueError(f"cannot count by, or sum, {preview(sorted(odd))}")
        return self

    @cached_property
    def series(self) -> int:
        """Stands for what is counted. The name and the window play no part in what is stored."""
        return series_mark(repr((sorted(set(self.action)), self.sum)))


class Rate(_Settings):
    """(numerator + prior * weight) / (denominator + weight)."""

    numerator: Name
    denominator: Name
    prior: FiniteFloat = 0.0
    weight: Annotated[FiniteFloat, Field(ge=0)] = 1.0


Feature = Session | Counter | Rate


@dataclass(frozen=True)
class Selection:
    """Some features, and what must be read to compute them."""

    features: Mapping[str, Feature]
    counters: Mapping[By, Mapping[str, Counter]]
    """Those among the features and those under their rates, by what they are counted by."""
    depths: Mapping[str, int]
    """How many entries are needed from the queue of each action."""

    @cached_property
    def fields(self) -> frozenset[str]:
        """What the keys are made of: "user", "item" and fields of events."""
        return frozenset(["user"] * bool(self.depths)).union(*self.counters)


class Declarations(_Settings):
    session: dict[Name, Session] = {}
    counter: dict[Name, Counter] = {}
    rate: dict[Name, Rate] = {}
    retry_window: Duration = DAY
    expire_after: Duration = 35 * DAY
    cold_after: Duration = DAY
    sent: Names = ()
    """Model inputs that callers send, though their names look like misspelt features."""
    source: str = ""
    """The file's own text."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = [fold(name) for name in (*self.session, *self.counter, *self.rate)]
        if twice := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"{preview(twice)} is declared twice; rename one")
        for name, rate in self.rate.items():
            if unknown := {rate.numerator, rate.denominator} - self.counter.keys():
                raise ValueError(
                    f"rate.{name}: expected one of the counters {preview(self.counter, 20)}, "
                    f"found {preview(sorted(unknown))}"
                )
        return self

    @cached_property
    def everything(self) -> Selection:
        return self.select([*self.session, *self.counter, *self.rate])

    @cached_property
    def actions(self) -> frozenset[str]:
        return frozenset(self.everything.depths).union(*(c.action for c in self.counter.values()))

    @cached_property
    def alone(self) -> dict[str, Selection]:
        """Each feature by itself."""
        return {name: self.select([name]) for name in self.everything.features}

    def carried(self, action: str | None = None) -> list[str]:
        """The item attributes that sessions, or those of one action, take from events as well."""
        sessions = (s for s in self.session.values() if action in (None, s.action))
        return sorted({session.attribute for session in sessions if session.attribute})

    def rule_inputs(self) -> tuple[Input, ...]:
        """The features as inputs that a pipeline's rules can read.

        A session of ids or attributes is a list of their codes, padded with ABSENT.
        """
        inputs = [
            Input(name, scope="context" if self.alone[name].fields <= {"user"} else "candidate")
            for name in (*self.counter, *self.rate)
        ]
        inputs += [
            Input(name + CODES_SUFFIX, "int64", (session.length,), "context")
            for name, session in self.session.items()
            if session.value == "item"
        ]
        return tuple(inputs)

    def select(self, names: Collection[str]) -> Selection:
        declared: dict[str, Feature] = {**self.session, **self.counter, **self.rate}
        if unknown := [name for name in names if name not in declared]:
            raise InputError(f"no feature {preview(unknown)}; there are {preview(declared, 20)}")
        counters: dict[By, dict[str, Counter]] = defaultdict(dict)
        depths: dict[str, int] = {}
        for name in names:
            feature = declared[name]
            if isinstance(feature, Session):
                depths[feature.action] = max(feature.length, depths.get(feature.action, 0))
                continue
            rate = feature if isinstance(feature, Rate) else None
            for part in (rate.numerator, rate.denominator) if rate else (name,):
                counters[self.counter[part].by][part] = self.counter[part]
        return Selection({name: declared[name] for name in names}, dict(counters), depths)


def read_declarations(path: Path) -> Declarations:
    """From the file, or from the repository that holds it."""
    path = path / FEATURES_FILE if path.is_dir() else path
    return declare(read_text(path), str(path))


def declare(toml: str, place: str = FEATURES_FILE) -> Declarations:
    return parse_toml(Declarations, toml, place, source=toml)
