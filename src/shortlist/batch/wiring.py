"""Decides which of a table's columns a model gets, and as what."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from shortlist.errors import InputError, preview
from shortlist.files import NUMBER, TEXT, Options, Table, Types, input_type
from shortlist.files.convert import convert
from shortlist.inputs.binding import Names
from shortlist.inputs.frame import Arrow
from shortlist.schema import Input, Key, Schema, Scope


@dataclass(frozen=True)
class Wiring:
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

    features = table.layout.features
    if features is not None and (table.sources[0].format == "libsvm" or not _by_name(found)):
        columns = [name for name in features if name not in ignore]
        return _by_position(table, columns, spare, inputs, constants)
    if not (schema.named or found or item or user):
        return _by_position(table, names, spare, inputs, constants)

    keys = {"item": item, "user": user}
    _require_inputs(table, schema, inputs, found.values(), keys)
    types = {name: input_type(spec, table.schema.field(name).type) for name, spec in found.items()}
    # An idle input is not worth decoding, but one in text is still checked.
    given = [name for name, spec in found.items() if spec.used or types[name] is not None]
    given = [name for name in given or found if name != keys.get(found[name].scope)]
    return Wiring(
        {**dict.fromkeys(filter(None, (item, user))), **{name: types[name] for name in given}},
        [name for name in given if found[name].scope not in once],
        shared=[name for name in given if found[name].scope in once],
        constants=constants,
        item=item,
        user=user,
        stored_user=not any(found[name].scope == "user" and found[name].used for name in given),
        integer_keys=[
            name
            for name, key in ((item, schema.item_key), (user, schema.user_key))
            if name and key and key.dtype == "integer"
        ],
    )


def _by_name(found: Collection[str]) -> bool:
    """The numbers that stand in for missing names say nothing but a position."""
    return not all(map(str.isdigit, found))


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
    table: Table,
    columns: list[str],
    spare: Collection[str],
    inputs: Sequence[Input],
    constants: Mapping[str, Arrow],
) -> Wiring:
    specs = [spec for spec in inputs for _ in range(spec.width)]
    if len(specs) != len(columns):
        columns = [name for name in columns if name not in spare]
    if len(specs) != len(columns):
        raise InputError(
            f"{table.name}: no column is named like an input of the model "
            f"({preview(spec.name for spec in inputs)}), so expected its {len(specs)} inputs in "
            f"order, found {len(columns)} columns ({preview(columns)}); "
            "name the others in --ignore, "
            "or describe them with --cd"
        )
    types = {}
    for name, spec in zip(columns, specs, strict=True):
        kind = input_type(spec, table.schema.field(name).type)
        types[name] = NUMBER if kind is not None and spec.shape else kind
    return Wiring(types, columns, positional=True, constants=constants)


def _require_inputs(
    table: Table,
    schema: Schema,
    inputs: Sequence[Input],
    found: Collection[Input],
    keys: Mapping[str, str | None],
) -> None:
    present = set(found)
    missing = [spec for spec in inputs if spec.used and spec not in present]
    advice = "add them, or give a value that all rows share with --context"
    for scope, key in (("item", schema.item_key), ("user", schema.user_key)):
        if key is None or not any(spec.scope == scope for spec in missing):
            continue
        partial = [s.name for s in found if s.scope == scope and s.used and s.name != key.column]
        if keys[scope] is None:
            advice = f"add them, or a column {key.column!r} to use the stored profiles"
        elif partial:
            advice = f"add them, or use the stored profiles with --ignore {','.join(partial[:20])}"
        else:
            missing = [spec for spec in missing if spec.scope != scope]
    if missing and len(table.names) == 1 and table.sources[0].separator and not present:
        advice = "if the cells were not told apart, give the --separator"
    if missing:
        raise InputError(
            f"{table.name}: missing {len(missing)} of the model's inputs: "
            f"{preview(spec.name for spec in missing)}; found the columns {preview(table.names)}; "
            f"{advice}"
        )
