from google.protobuf import struct_pb2 as _struct_pb2
from shortlist.v1 import ranking_pb2 as _ranking_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class UpsertRequest(_message.Message):
    __slots__ = ("packed_items", "packed_users", "items", "users")
    PACKED_ITEMS_FIELD_NUMBER: _ClassVar[int]
    PACKED_USERS_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    USERS_FIELD_NUMBER: _ClassVar[int]
    packed_items: _ranking_pb2.Table
    packed_users: _ranking_pb2.Table
    items: _containers.RepeatedCompositeFieldContainer[_struct_pb2.Struct]
    users: _containers.RepeatedCompositeFieldContainer[_struct_pb2.Struct]
    def __init__(self, packed_items: _Optional[_Union[_ranking_pb2.Table, _Mapping]] = ..., packed_users: _Optional[_Union[_ranking_pb2.Table, _Mapping]] = ..., items: _Optional[_Iterable[_Union[_struct_pb2.Struct, _Mapping]]] = ..., users: _Optional[_Iterable[_Union[_struct_pb2.Struct, _Mapping]]] = ...) -> None: ...

class RemoveRequest(_message.Message):
    __slots__ = ("packed_items", "packed_users", "items", "users")
    PACKED_ITEMS_FIELD_NUMBER: _ClassVar[int]
    PACKED_USERS_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    USERS_FIELD_NUMBER: _ClassVar[int]
    packed_items: _ranking_pb2.Column
    packed_users: _ranking_pb2.Column
    items: _containers.RepeatedCompositeFieldContainer[_struct_pb2.Value]
    users: _containers.RepeatedCompositeFieldContainer[_struct_pb2.Value]
    def __init__(self, packed_items: _Optional[_Union[_ranking_pb2.Column, _Mapping]] = ..., packed_users: _Optional[_Union[_ranking_pb2.Column, _Mapping]] = ..., items: _Optional[_Iterable[_Union[_struct_pb2.Value, _Mapping]]] = ..., users: _Optional[_Iterable[_Union[_struct_pb2.Value, _Mapping]]] = ...) -> None: ...

class ForgetRequest(_message.Message):
    __slots__ = ("user",)
    USER_FIELD_NUMBER: _ClassVar[int]
    user: _struct_pb2.Value
    def __init__(self, user: _Optional[_Union[_struct_pb2.Value, _Mapping]] = ...) -> None: ...

class ChangeReply(_message.Message):
    __slots__ = ("changed",)
    CHANGED_FIELD_NUMBER: _ClassVar[int]
    changed: int
    def __init__(self, changed: _Optional[int] = ...) -> None: ...
