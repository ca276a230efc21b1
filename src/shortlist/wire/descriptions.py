"""A model's description to and from its message."""

from dataclasses import asdict
from typing import cast

from shortlist.schema import DataType, Description, Id, IdType, Input, Key, Positions, Schema, Scope
from shortlist.v1 import ranking_pb2 as pb


def write_description(description: Description) -> pb.Description:
    schema = description.schema
    return pb.Description(
        name=description.name,
        version=description.version,
        inputs=[pb.Description.Input(**asdict(spec)) for spec in schema.inputs],
        outputs=schema.outputs,
        named=schema.named,
        absent=schema.absent,
        positions=schema.positions,
        user_key=_write_key(schema.user_key, description.user_ids),
        item_key=_write_key(schema.item_key, description.item_ids),
    )


def _write_key(key: Key | None, ids: tuple[Id, ...]) -> pb.Description.Key | None:
    return None if key is None else pb.Description.Key(**asdict(key), examples=map(str, ids))


def read_description(message: pb.Description) -> Description:
    inputs = tuple(
        Input(
            spec.name,
            cast(DataType, spec.dtype),
            tuple(spec.shape),
            cast(Scope, spec.scope),
            spec.used,
            (spec.span[0], spec.span[1]) if spec.span else None,
            tuple(spec.examples),
        )
        for spec in message.inputs
    )
    user_key, user_ids = _read_key(message.user_key)
    item_key, item_ids = _read_key(message.item_key)
    schema = Schema(
        inputs,
        tuple(message.outputs),
        message.named,
        "missing" if message.absent == "missing" else "zero",
        user_key,
        item_key,
        cast(Positions, message.positions or "exact"),
    )
    return Description(message.name, message.version, schema, item_ids, user_ids)


def _read_key(message: pb.Description.Key) -> tuple[Key | None, tuple[Id, ...]]:
    if not message.dtype:
        return None, ()
    ids = tuple(int(text) if message.dtype == "integer" else text for text in message.examples)
    return Key(message.column, cast(IdType, message.dtype)), ids
