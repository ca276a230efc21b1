"""Score and Rank requests to and from bytes.

Protobuf would copy a large matrix twice on each side. It is the first field of the first field, so
it is written ahead of the rest here, and `reader.py` takes it in place.
"""

from collections.abc import Sequence

from google.protobuf.message import DecodeError
from google.protobuf.struct_pb2 import Value

from shortlist.errors import InputError, TooLargeError
from shortlist.inputs.frame import EMPTY, Frame
from shortlist.inputs.ids import Ids, as_id, as_ids
from shortlist.inputs.limits import check_candidates, check_columns
from shortlist.inputs.request import Call, Request
from shortlist.inputs.tables import as_context, as_frame
from shortlist.schema import Id
from shortlist.v1 import ranking_pb2 as pb
from shortlist.wire.fields import field_header
from shortlist.wire.plain import from_value
from shortlist.wire.tensors import read_column, read_table, write_column, write_table

NOT_A_REQUEST = "expected a shortlist.v1.Request, found bytes that are not one"
_ID_LISTS = ("ids", "exclude", "pin")
MAX_PLAIN_BYTES = 8 << 20
"""Plain values are read one by one in Python, while other calls wait."""


def write_call(call: Call) -> bytes:
    request = call.request
    message = pb.Request(
        model=_name(call.model, "the model's name"),
        version=call.version,
        raw=bool(request.raw),
        top_k=call.top_k,
        output=_name(call.output, "the output to rank by"),
        stages=request.stages,
        all_items=bool(request.all_items),
        explain=bool(request.explain),
        request_id=request.request_id,
    )
    for name in _ID_LISTS:
        if (ids := getattr(request, name)) is not None:
            write_column(ids, getattr(message, f"packed_{name}"))
    if request.user is not None:
        if isinstance(request.user, int) and abs(request.user) < 2**53:
            message.user.number_value = request.user
        else:
            message.user.string_value = str(request.user)
    for frame, table in (
        (request.context, message.packed_context),
        (request.items, message.packed_items),
    ):
        if frame is not None and frame.width and (matrix := write_table(frame, table)) is not None:
            table.matrix = matrix.tobytes()

    rows = pb.Table()
    matrix = write_table(request.candidates, rows)
    data = b"" if matrix is None else matrix.data
    inner, rest = field_header(1, len(data)), rows.SerializeToString()
    outer = field_header(1, len(inner) + len(data) + len(rest))
    return b"".join((outer, inner, data, rest, message.SerializeToString()))


def _name(value: object, what: str) -> str | None:
    if value is None or isinstance(value, str):
        return value
    raise InputError(f"expected {what} as a string, found {type(value).__name__}")


def read_call(data: bytes, max_candidates: int, taken_out: Sequence[str] = ()) -> Call:
    """`taken_out` names fields that the request had too, and that the caller reads itself."""
    try:
        message = pb.Request.FromString(data)
    except DecodeError:
        raise InputError(NOT_A_REQUEST) from None
    has = {field.name for field, _ in message.ListFields()}
    for part in "rows", "context", "items", *_ID_LISTS:
        if part in has and f"packed_{part}" in (*has, *taken_out):
            raise InputError(f"expected {part} or packed_{part}, found both")
    _check_plain_size(message, has, max_candidates)

    request = Request(
        _frame(message, has, "rows", max_candidates) or EMPTY,
        _context(message, has),
        _ids(message, has, "ids", max_candidates),
        read_user(message.user) if "user" in has else None,
        _frame(message, has, "items", max_candidates),
        message.raw,
        message.stages,
        None,
        message.all_items,
        _ids(message, has, "exclude", max_candidates),
        _ids(message, has, "pin", max_candidates),
        message.explain,
        message.request_id,
    )
    top_k = message.top_k if "top_k" in has else None
    packed = "packed_rows" in has or "packed_ids" in has
    return Call(message.model, request, message.version, top_k, message.output or None, packed)


def _check_plain_size(message: pb.Request, has: set[str], most: int) -> None:
    """Refuse by the counts alone, before anything is built per row or column."""
    size = message.context.ByteSize() if "context" in has else 0
    for name in has.intersection(("rows", "items", *_ID_LISTS)):
        values = getattr(message, name)
        check_candidates(len(values), most)
        check_columns(len(values[0].list_value.values) + len(values[0].struct_value.fields))
        size += sum(value.ByteSize() for value in values)
    if size > MAX_PLAIN_BYTES:
        raise TooLargeError(
            f"expected at most {MAX_PLAIN_BYTES} bytes in the plain form, found {size}; "
            "use the packed form"
        )


def _frame(message: pb.Request, has: set[str], name: str, most: int) -> Frame | None:
    if f"packed_{name}" in has:
        return read_table(getattr(message, f"packed_{name}"), None, most)
    return as_frame(list(map(from_value, getattr(message, name)))) if name in has else None


def _context(message: pb.Request, has: set[str]) -> Frame:
    if "context" in has:
        return as_context({name: from_value(v) for name, v in message.context.fields.items()})
    return as_shared(read_table(message.packed_context)) if "packed_context" in has else EMPTY


def as_shared(context: Frame) -> Frame:
    if context.names is None or (context.rows != 1 and context.width):
        raise InputError("expected packed_context as one row of named columns")
    return context


def read_user(user: Value) -> Id | None:
    kind = user.WhichOneof("kind")
    if kind in ("list_value", "struct_value"):
        raise InputError("expected an integer or a string, found several values", column="user")
    return None if kind == "null_value" else as_id(from_value(user))


def _ids(message: pb.Request, has: set[str], name: str, most: int) -> Ids | None:
    if f"packed_{name}" in has:
        return read_ids(getattr(message, f"packed_{name}"), name, most)
    return as_ids(list(map(from_value, getattr(message, name))), name) if name in has else None


def read_ids(column: pb.Column, name: str, most: int) -> Ids:
    if column.type == pb.FLOAT32 and column.data:
        raise InputError("expected integers or strings; set the type of the ids", column=name)
    ids = as_ids(read_column(column), name)
    check_candidates(len(ids), most)
    return ids
