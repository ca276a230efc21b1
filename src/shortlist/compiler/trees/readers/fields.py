"""Refuses a file with a field that its reader does not know, since it may change the scores."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from shortlist.errors import ModelError, preview

Fields = Mapping[str, "Fields | None"]
"""The keys that a JSON object may have, each with those of its own object or list of objects."""


def fields(plain: str = "", **nested: Fields) -> Fields:
    """`plain` lists, with spaces, the keys whose values are not looked into."""
    return {**dict.fromkeys(plain.split()), **nested}


@dataclass(frozen=True)
class Writer:
    """The program that saved a file."""

    name: str
    """With its version, as far as the file gives it."""
    newest: str = ""
    """The newest release whose files are known."""

    def check(self, document: Any, known: Fields, place: str = "") -> None:
        """Values of the wrong type are left for the reader to stumble on."""
        if isinstance(document, list):
            for entry in document:
                if isinstance(entry, dict):
                    self.check(entry, known, place)
        elif isinstance(document, dict):
            self.check_keys(document, known, place)
            for key, value in document.items():
                if (inner := known[key]) is not None:
                    self.check(value, inner, f"{place}.{key}".lstrip("."))

    def check_keys(self, keys: Iterable[str], known: Fields, place: str) -> None:
        if unknown := [key for key in keys if key not in known]:
            raise self.unknown(f"the field {preview(unknown, 3)} in {place or 'the top level'}")

    def unknown(self, what: str) -> ModelError:
        older = f", or save the model with {self.newest}" if self.newest else ""
        return ModelError(
            f"{what} is not known, and may change the scores (saved by {self.name[:60]}); "
            f"upgrade Shortlist{older}"
        )
