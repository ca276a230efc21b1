from google.protobuf import struct_pb2 as _struct_pb2
from shortlist.v1 import ranking_pb2 as _ranking_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RecordRequest(_message.Message):
    __slots__ = ("packed_events", "events")
    PACKED_EVENTS_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    packed_events: _ranking_pb2.Table
    events: _containers.RepeatedCompositeFieldContainer[_struct_pb2.Struct]
    def __init__(self, packed_events: _Optional[_Union[_ranking_pb2.Table, _Mapping]] = ..., events: _Optional[_Iterable[_Union[_struct_pb2.Struct, _Mapping]]] = ...) -> None: ...

class RecordReply(_message.Message):
    __slots__ = ("recorded", "duplicates", "incomplete")
    RECORDED_FIELD_NUMBER: _ClassVar[int]
    DUPLICATES_FIELD_NUMBER: _ClassVar[int]
    INCOMPLETE_FIELD_NUMBER: _ClassVar[int]
    recorded: int
    duplicates: int
    incomplete: int
    def __init__(self, recorded: _Optional[int] = ..., duplicates: _Optional[int] = ..., incomplete: _Optional[int] = ...) -> None: ...

class ReadRequest(_message.Message):
    __slots__ = ("user", "packed_ids", "ids", "fields", "at", "model", "version", "packed")
    USER_FIELD_NUMBER: _ClassVar[int]
    PACKED_IDS_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    AT_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    user: _struct_pb2.Value
    packed_ids: _ranking_pb2.Column
    ids: _containers.RepeatedCompositeFieldContainer[_struct_pb2.Value]
    fields: _struct_pb2.Struct
    at: float
    model: str
    version: str
    packed: bool
    def __init__(self, user: _Optional[_Union[_struct_pb2.Value, _Mapping]] = ..., packed_ids: _Optional[_Union[_ranking_pb2.Column, _Mapping]] = ..., ids: _Optional[_Iterable[_Union[_struct_pb2.Value, _Mapping]]] = ..., fields: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., at: _Optional[float] = ..., model: _Optional[str] = ..., version: _Optional[str] = ..., packed: _Optional[bool] = ...) -> None: ...

class ReadReply(_message.Message):
    __slots__ = ("features", "packed_features", "scalars")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    PACKED_FEATURES_FIELD_NUMBER: _ClassVar[int]
    SCALARS_FIELD_NUMBER: _ClassVar[int]
    features: _struct_pb2.Struct
    packed_features: _containers.RepeatedCompositeFieldContainer[_ranking_pb2.Column]
    scalars: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, features: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., packed_features: _Optional[_Iterable[_Union[_ranking_pb2.Column, _Mapping]]] = ..., scalars: _Optional[_Iterable[str]] = ...) -> None: ...

class DeclarationsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Declarations(_message.Message):
    __slots__ = ("toml",)
    TOML_FIELD_NUMBER: _ClassVar[int]
    toml: str
    def __init__(self, toml: _Optional[str] = ...) -> None: ...
