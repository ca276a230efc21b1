"""The scope that the user gave each input, directly or through a table of profiles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from shortlist.errors import InputError, preview
from shortlist.inputs.binding import Names
from shortlist.inputs.frame import Frame
from shortlist.schema import Input, Scope


@dataclass(frozen=True)
class Roles:
    users: Frame | None = None
    """Some rows of the table of user profiles, with its key column."""
    items: Frame | None = None
    context: tuple[str, ...] = ()

    def assign(self, inputs: Sequence[Input]) -> tuple[Input, ...]:
        """An input named like a column of a table gets that table's scope, unless it is context."""
        names = [spec.name for spec in inputs]
        shared = Names(self.context, names).positions(inputs)
        if unknown := [name for at, name in enumerate(self.context) if at not in shared.values()]:
            raise InputError(
                f"context names {preview(unknown)}, but the model's inputs are {preview(names)}"
            )
        scopes: dict[str, Scope] = dict.fromkeys(shared, "context")
        tables: dict[Scope, Frame | None] = {"user": self.users, "item": self.items}
        for scope, table in tables.items():
            if table is None:
                continue
            found = Names(table.names or (), names).positions(inputs).keys() - shared.keys()
            if not found:
                raise InputError(
                    f"no column of the {scope}s table ({preview(table.names or ())}) is named like "
                    f"an input of the model ({preview(names)}); rename the columns"
                )
            if both := found & scopes.keys():
                raise InputError(
                    f"{preview(sorted(both))} is in both users and items; rename one column"
                )
            scopes.update(dict.fromkeys(found, scope))
        return tuple(replace(spec, scope=scopes.get(spec.name, "candidate")) for spec in inputs)
