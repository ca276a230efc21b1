"""Score and Rank requests to and from bytes.

Protobuf would copy a large matrix twice on each side. It is the first field of the first field, so
it is written ahead of the rest here, and read in place when it arrives there.
"""

from typing import Any

from google.protobuf.message import DecodeError

from shortlist.errors import InputError, TooLargeError
from shortlist.inputs.frame import EMPTY, Frame
from shortlist.inputs.ids import Ids, as_id, as_ids
from shortlist.inputs.request import Call, Request
from shortlist.inputs.tables import as_context, as_frame
from shortlist.schema import Id
from shortlist.v1 import ranking_pb2 as pb
from shortlist.wire.fields import field_at, field_header
from shortlist.wire.plain import from_value
from shortlist.wire.tensors import read_column, read_table, write_column, write_table

_IN_PLACE_BYTES = 16 << 10
_ID_LISTS = ("ids", "exclude", "pin")
MAX_COLUMNS = 100_000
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


def read_call(data: bytes, max_candidates: int) -> Call:
    try:
        message, table, matrix = _parse(data)
    except DecodeError:
        raise InputError("expected a shortlist.v1.Request, found bytes that are not one") from None
    has = {field.name for field, _ in message.ListFields()}
    if table is not None:
        has.add("packed_rows")
    for part in "rows", "context", "items", *_ID_LISTS:
        if part in has and f"packed_{part}" in has:
            raise InputError(f"expected {part} or packed_{part}, found both")
    _check_size(message, table, has, max_candidates)

    request = Request(
        _frame(message.rows, table, matrix),
        _context(message, has),
        _ids(message, has, "ids", max_candidates),
        _user(message) if "user" in has else None,
        _frame(message.items, message.packed_items if "packed_items" in has else None)
        if "items" in has or "packed_items" in has
        else None,
        message.raw,
        message.stages,
        None,
        message.all_items,
        _ids(message, has, "exclude", max_candidates),
        _ids(message, has, "pin", max_candidates),
        message.explain,
        message.request_id,
    )
    check_candidates(request.rows, max_candidates)
    _check_columns(request.candidates.width)
    top_k = message.top_k if "top_k" in has else None
    packed = "packed_rows" in has or "packed_ids" in has
    return Call(message.model, request, message.version, top_k, message.output or None, packed)


def check_candidates(count: int, most: int) -> None:
    if count > most:
        raise TooLargeError(f"expected at most {most} candidates, found {count}; split the request")


def _check_size(message: pb.Request, table: pb.Table | None, has: set[str], most: int) -> None:
    """Refuse by the counts alone, before anything is built per row or column."""
    tables = [getattr(message, name) for name in ("packed_context", "packed_items") if name in has]
    for part in tables if table is None else [table, *tables]:
        check_candidates(part.rows, most)
        _check_columns(len(part.names) + len(part.columns))
    size = message.context.ByteSize() if "context" in has else 0
    for name in has.intersection(("rows", "items", *_ID_LISTS)):
        values = getattr(message, name)
        check_candidates(len(values), most)
        _check_columns(len(values[0].list_value.values) + len(values[0].struct_value.fields))
        size += sum(value.ByteSize() for value in values)
    if size > MAX_PLAIN_BYTES:
        raise TooLargeError(
            f"expected at most {MAX_PLAIN_BYTES} bytes in the plain form, found {size}; "
            "use the packed form"
        )


def _check_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise TooLargeError(f"expected at most {MAX_COLUMNS} columns, found {count}")


def _frame(rows: Any, table: pb.Table | None, matrix: memoryview | None = None) -> Frame:
    return as_frame(list(map(from_value, rows))) if table is None else read_table(table, matrix)


def _context(message: pb.Request, has: set[str]) -> Frame:
    if "context" in has:
        return as_context({name: from_value(v) for name, v in message.context.fields.items()})
    if "packed_context" not in has:
        return EMPTY
    context = read_table(message.packed_context)
    if context.names is None or (context.width and context.rows != 1):
        raise InputError("expected packed_context as one row of named columns")
    return context


def _user(message: pb.Request) -> Id | None:
    kind = message.user.WhichOneof("kind")
    if kind in ("list_value", "struct_value"):
        raise InputError("expected an integer or a string, found several values", column="user")
    return None if kind == "null_value" else as_id(from_value(message.user))


def _ids(message: pb.Request, has: set[str], name: str, most: int) -> Ids | None:
    if f"packed_{name}" in has:
        column = getattr(message, f"packed_{name}")
        if column.type == pb.FLOAT32 and column.data:
            raise InputError("expected integers or strings; set the type of the ids", column=name)
        ids = as_ids(read_column(column), name)
        check_candidates(len(ids), most)
        return ids
    return as_ids(list(map(from_value, getattr(message, name))), name) if name in has else None


def _parse(data: bytes) -> tuple[pb.Request, pb.Table | None, memoryview | None]:
    if at := leading_matrix(data):
        start, end, table_end = at
        message = pb.Request.FromString(data[table_end:])
        table = pb.Table.FromString(data[end:table_end])
        if not table.matrix and not message.HasField("packed_rows"):
            return message, table, memoryview(data)[start:end]
    message = pb.Request.FromString(data)
    return message, message.packed_rows if message.HasField("packed_rows") else None, None


def leading_matrix(data: bytes) -> tuple[int, int, int] | None:
    """Where a large matrix at the head of a request starts and ends, and where its table ends."""
    if len(data) > _IN_PLACE_BYTES:
        outer, table_start, table_end = field_at(data, 0)
        inner, start, end = field_at(data, table_start)
        if outer == inner == 1 and end <= table_end:
            return start, end, table_end
    return None
