"""Decides which of a table's columns a model gets, and as what."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from shortlist.errors import InputError, preview
from shortlist.files import NUMBER, TEXT, Options, Table, Types, input_type
from shortlist.files.convert import convert
from shortlist.inputs.binding import Binding, Names, bind
from shortlist.inputs.frame import Arrow
from shortlist.inputs.layout import Layout
from shortlist.schema import Input, Key, Schema, Scope, fold


@dataclass(frozen=True)
class Wiring:
    """Where in a request each column of a table goes."""

    types: Types
    """All that must be read."""
    candidates: list[str]
    positional: bool = False
    shared: list[str] = field(default_factory=list)
    """Columns that the model takes once per call, so that a call has rows that agree on them."""
    constants: Mapping[str, Arrow] = field(default_factory=dict)
    """Context that is the same for the whole table, as columns of one row."""
    item: str | None = None
    user: str | None = None
    stored_user: bool = False
    """Whether the user's profile comes from the bundle, and not from the rows."""
    integer_keys: Collection[str] = ()
    """Those of `item` and `user` whose stored ids are integers."""


def wire(
    schema: Schema,
    table: Table,
    context: Mapping[str, str],
    ignore: Collection[str] = (),
    spare: Collection[str] = (),
    once: Collection[Scope] = ("user", "context"),
) -> Wiring:
    """`ignore` is never given to the model. `spare` is not, if inputs are bound by position.

    Inputs of the scopes in `once` are sent in a request's context.
    """
    constants = _constants(schema, context)
    inputs = [spec for spec in schema.inputs if spec.name not in constants]
    ignore = {table.require(name, "--ignore") for name in ignore}
    names = [name for name in table.names if name not in ignore]
    positions = Names(names, [spec.name for spec in schema.inputs]).positions(inputs)
    found = {names[positions[spec.name]]: spec for spec in inputs if spec.name in positions}
    item, user = (_key_column(names, key) for key in (schema.item_key, schema.user_key))

    # The numbers that stand in for a file's missing names say nothing but a position.
    features, libsvm = table.layout.features, table.sources[0].format == "libsvm"
    if features is not None and (libsvm or all(map(str.isdigit, found))):
        spare = spare if features == table.names else ()
        columns = [name for name in features if name not in ignore and name not in spare]
        return _by_position(schema, table, columns, inputs, constants)
    one_matrix = len(inputs) == 1 and inputs[0].width > 1
    if (one_matrix or not schema.named) and not (found or item or user):
        return _by_position(schema, table, [n for n in names if n not in spare], inputs, constants)

    # A key that is also an input reaches the model as the request's ids or user.
    keys = {"item": item, "user": user}
    types = {name: input_type(spec, table.schema.field(name).type) for name, spec in found.items()}
    # An idle input is not worth decoding, but one in text is still checked.
    given = [name for name, spec in found.items() if spec.used or types[name] is not None]
    given = [name for name in given or found if name != keys.get(found[name].scope)]
    candidates = [name for name in given if found[name].scope not in once]
    shared = [name for name in given if found[name].scope in once]
    others = [n for n in names if n not in found and fold(n) not in map(fold, constants)]
    columns = [*candidates, *others] if candidates or schema.named else []
    layout = Layout(tuple(columns), len(columns), (*shared, *constants), bool(item), bool(user))
    binding = _bind(schema, layout, table, _advice(schema, table, found, keys))
    return Wiring(
        {**dict.fromkeys(filter(None, (item, user))), **{name: types[name] for name in given}},
        candidates,
        shared=shared,
        constants=constants,
        item=item,
        user=user,
        stored_user="user" in binding.stored,
        integer_keys=[
            name
            for name, key in ((item, schema.item_key), (user, schema.user_key))
            if name and key and key.dtype == "integer"
        ],
    )


def _bind(schema: Schema, layout: Layout, table: Table, advice: str) -> Binding:
    """Refuses, before any row is read, the layout that the table's requests will have."""
    try:
        return bind(schema, layout)
    except InputError as error:
        raise InputError(f"{table.name}: {error}. For a file, {advice}") from None


def _key_column(names: Sequence[str], key: Key | None) -> str | None:
    position = None if key is None else Names(names).find(key.column)
    return None if position is None else names[position]


def _constants(schema: Schema, context: Mapping[str, str]) -> dict[str, Arrow]:
    names, constants = Names([spec.name for spec in schema.inputs]), {}
    for name, value in context.items():
        if (position := names.find(name)) is None:
            known = preview(spec.name for spec in schema.inputs)
            raise InputError(f"--context has {name!r}, but the model's inputs are {known}")
        spec, column = schema.inputs[position], pa.array([value], TEXT)
        try:
            kind = input_type(spec, TEXT)
            constants[spec.name] = column if kind is None else convert(column, kind, "", Options())
        except InputError as error:
            raise InputError(f"--context {name}: {error.reason}") from None
    return constants


def _by_position(
    schema: Schema,
    table: Table,
    columns: list[str],
    inputs: Sequence[Input],
    constants: Mapping[str, Arrow],
) -> Wiring:
    advice = (
        f"the columns ({preview(columns)}) bind by position if none is named like an input: leave "
        "others out with --ignore, name the model's inputs with --names, or the file's with --cd"
    )
    # Only a file without names may go on past the last input of a model that allows it.
    exact = table.layout.features is None and schema.positions == "leading"
    layout = Layout(None, len(columns), tuple(constants))
    _bind(replace(schema, positions="exact") if exact else schema, layout, table, advice)
    specs = [spec for spec in inputs for _ in range(spec.width)]
    columns = columns[: len(specs)]
    if table.sources[0].format != "libsvm":
        logging.getLogger(__name__).warning(
            f"{table.name}: binding by position, since no column is named like an input: "
            f"the model gets {preview(columns, 8)}, in that order"
        )
    types = {}
    for name, spec in zip(columns, specs, strict=True):
        kind = input_type(spec, table.schema.field(name).type)
        types[name] = NUMBER if kind is not None and spec.shape else kind
    return Wiring(types, columns, positional=True, constants=constants)


def _advice(
    schema: Schema, table: Table, found: Mapping[str, Input], keys: Mapping[str, str | None]
) -> str:
    """What most likely mends a table that lacks inputs."""
    if len(table.names) == 1 and table.sources[0].separator and not found:
        return "give the --separator if its cells were not told apart"
    scopes: dict[Scope, Key | None] = {"item": schema.item_key, "user": schema.user_key}
    for scope, key in scopes.items():
        if key is None or all(s in found.values() or not s.used for s in schema.scoped(scope)):
            continue
        if keys[scope] is None:
            return f"a column {key.column!r} finds the stored profiles"
        if part := [
            n for n, s in found.items() if s.scope == scope and s.used and n != keys[scope]
        ]:
            return f"--ignore {','.join(part[:20])} uses the stored profiles"
    return "--context gives a value that all rows share"
