"""The plain form: JSON-like values, as a person types them."""

from typing import Any

from google.protobuf.struct_pb2 import Value

from shortlist.errors import InputError

MAX_DEPTH = 8


def from_value(value: Value, depth: int = 0) -> Any:
    """A whole number becomes an int, because it may be a category or an id."""
    kind = value.WhichOneof("kind")
    if kind == "number_value":
        number = value.number_value
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    if depth == MAX_DEPTH:
        raise InputError(f"expected values nested at most {MAX_DEPTH} deep")
    if kind == "list_value":
        return [from_value(inner, depth + 1) for inner in value.list_value.values]
    if kind == "struct_value":
        return {name: from_value(v, depth + 1) for name, v in value.struct_value.fields.items()}
    return None if kind in (None, "null_value") else getattr(value, str(kind))
