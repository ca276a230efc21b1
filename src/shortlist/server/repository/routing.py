"""A model's `routing.toml`, and which versions follow from it."""

import hashlib
import random
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from shortlist.errors import ModelError
from shortlist.schema import Id
from shortlist.system.toml_files import parse_toml, read_text

ROUTING_FILE = "routing.toml"
NAME = r"\w[\w.+-]{0,127}"
"""Of a model, version or label in a repository."""


def _as_name(value: object) -> object:
    if isinstance(value, float):
        raise ValueError("write a version with a dot in quotes, since 1.10 would be read as 1.1")
    text = str(value) if type(value) is int else value
    if isinstance(text, str) and not re.fullmatch(NAME, text):
        raise ValueError(f"expected the name of a version's folder or a label, found {text[:80]!r}")
    return text


Name = Annotated[str, BeforeValidator(_as_name)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Split(_Table):
    version: Name
    share: Annotated[float, Field(ge=0, le=1, strict=True)]

    def takes(self, salt: str, user: Id | None) -> bool:
        """The same for a user on every worker and server. A larger share keeps those it had."""
        if user is None:
            return random.random() < self.share
        key = f"{salt}/{self.version}/{user}".encode(errors="replace")
        return int.from_bytes(hashlib.blake2b(key, digest_size=8).digest()) < self.share * 2**64


class Routing(_Table):
    format: Literal[1] = 1
    default: Name | None = None
    """Pins the version for calls that name none. Otherwise the highest that loads serves them."""
    labels: dict[Name, Name] = Field(default_factory=dict)
    canary: Split | None = None
    shadow: Split | None = None

    def version(self, name: str) -> str:
        return self.labels.get(name, name)

    def on_trial(self) -> set[str]:
        return {self.version(split.version) for split in (self.canary, self.shadow) if split}

    def named(self) -> set[str]:
        """The versions that stay loaded, however old they are."""
        pinned = [self.version(self.default)] if self.default else []
        return {*pinned, *self.labels.values(), *self.on_trial()}

    def limited_to(self, loaded: Collection[str], labels: Mapping[str, str]) -> "Routing":
        """With these labels moved, and without a canary or shadow whose version is not loaded."""
        splits = {"canary": self.canary, "shadow": self.shadow}
        off = [key for key, s in splits.items() if s and self.version(s.version) not in loaded]
        return self.model_copy(update={**dict.fromkeys(off), "labels": {**self.labels, **labels}})

    def defaults(self, versions: Collection[str]) -> list[str]:
        """The versions that may be the default, best first. One on trial is never promoted."""
        if self.default:
            return [self.version(self.default)]
        return in_order(set(versions) - self.on_trial())[::-1]


def in_order(versions: Iterable[str]) -> list[str]:
    """Runs of digits compare as numbers, so that 10 follows 9 and v1.10 follows v1.9."""

    def key(version: str) -> tuple[list[str | int], str]:
        parts = re.split(r"([0-9]+)", version)
        return [int(part) if at % 2 else part for at, part in enumerate(parts)], version

    # A folder named "old" or "tmp" must not outrank the numbered ones.
    return sorted(versions, key=lambda version: (version[0].isdigit(), key(version)))


def read_routing(path: Path) -> Routing:
    text = read_text(path, ModelError)
    if not text.strip():
        raise ModelError(f"{path} is empty, as after a failed write; for no routing, delete it")
    return parse_toml(Routing, text, str(path), ModelError)
