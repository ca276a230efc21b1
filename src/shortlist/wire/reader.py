"""Reads Score and Rank requests, taking the packed parts in place and the options from memory."""

from struct import Struct

from google.protobuf.message import DecodeError
from google.protobuf.struct_pb2 import Value

from shortlist.errors import InputError
from shortlist.inputs.ids import Ids
from shortlist.inputs.request import Call, Request
from shortlist.schema import Id
from shortlist.v1 import ranking_pb2 as pb
from shortlist.wire.fields import Buffer, Span, split, tag_of
from shortlist.wire.requests import NOT_A_REQUEST, as_shared, read_call, read_ids, read_user
from shortlist.wire.table_plans import TableReader

_CHANGING = ("packed_rows", "packed_context", "packed_ids", "packed_exclude", "user", "request_id")
_TAGS = [tag_of(pb.Request.DESCRIPTOR.fields_by_name[name].number) for name in _CHANGING]
_ROWS, _CONTEXT, _IDS, _EXCLUDE, _USER, _REQUEST_ID = _TAGS
_WANTED = frozenset(_TAGS)
_NUMBER_VALUE = Struct("<Bd")
_NUMBER_TAG = Value(number_value=1).SerializeToString()[0]

_OPTIONS = 1024
_OPTION_BYTES = 512


class CallReader:
    def __init__(self, max_candidates: int) -> None:
        self._most = max_candidates
        self._tables = TableReader(max_candidates)
        self._options: dict[bytes, Call] = {}
        """By the bytes of all but the fields that change with every call."""

    def read(self, data: Buffer) -> Call:
        """The call's arrays are views of `data`, which must not change while they are in use."""
        spans, rest = split(data, _WANTED)
        call = self._options.get(rest)
        if call is None:
            call = read_call(rest, self._most, [_CHANGING[_TAGS.index(tag)] for tag in spans])
            if not spans:
                return call
            self._remember(rest, call)
        like, find, table = call.request, spans.get, self._tables.read
        try:
            request = Request(
                table(data, *at) if (at := find(_ROWS)) else like.candidates,
                as_shared(table(data, *at)) if (at := find(_CONTEXT)) else like.context,
                self._ids(data, at, "ids") if (at := find(_IDS)) else like.ids,
                _user(data, *at) if (at := find(_USER)) else None,
                like.items,
                like.raw,
                like.stages,
                None,
                like.all_items,
                self._ids(data, at, "exclude") if (at := find(_EXCLUDE)) else like.exclude,
                like.pin,
                like.explain,
                str(data[at[0] : at[1]], "latin-1") if (at := find(_REQUEST_ID)) else "",
            )
        except DecodeError:
            raise InputError(NOT_A_REQUEST) from None
        packed = _ROWS in spans or _IDS in spans
        return Call(call.model, request, call.version, call.top_k, call.output, packed)

    def _ids(self, data: Buffer, at: Span, name: str) -> Ids:
        return read_ids(pb.Column.FromString(bytes(data[at[0] : at[1]])), name, self._most)

    def _remember(self, rest: bytes, call: Call) -> None:
        """Not if it has plain parts, which must be checked against the packed ones each time."""
        like = call.request
        plain = like.candidates.rows or like.context.rows or like.ids is not None
        if len(rest) <= _OPTION_BYTES and not plain and like.exclude is None:
            if len(self._options) == _OPTIONS:
                self._options.clear()
            self._options[rest] = call


def _user(data: Buffer, start: int, end: int) -> Id | None:
    if end - start == _NUMBER_VALUE.size:
        tag, number = _NUMBER_VALUE.unpack_from(data, start)
        if tag == _NUMBER_TAG and number.is_integer() and abs(number) < 2**53:
            return int(number)
    return read_user(Value.FromString(bytes(data[start:end])))
