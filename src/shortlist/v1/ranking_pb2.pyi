from google.protobuf import struct_pb2 as _struct_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Type(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FLOAT32: _ClassVar[Type]
    FLOAT64: _ClassVar[Type]
    FLOAT16: _ClassVar[Type]
    INT8: _ClassVar[Type]
    INT16: _ClassVar[Type]
    INT32: _ClassVar[Type]
    INT64: _ClassVar[Type]
    UINT8: _ClassVar[Type]
    UINT16: _ClassVar[Type]
    UINT32: _ClassVar[Type]
    UINT64: _ClassVar[Type]
    BOOL: _ClassVar[Type]
    TEXT: _ClassVar[Type]
FLOAT32: Type
FLOAT64: Type
FLOAT16: Type
INT8: Type
INT16: Type
INT32: Type
INT64: Type
UINT8: Type
UINT16: Type
UINT32: Type
UINT64: Type
BOOL: Type
TEXT: Type

class Request(_message.Message):
    __slots__ = ("packed_rows", "model", "version", "packed_context", "packed_ids", "packed_items", "rows", "context", "ids", "items", "user", "raw", "top_k", "output", "stages", "all_items", "exclude", "packed_exclude", "pin", "packed_pin", "explain", "request_id")
    PACKED_ROWS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PACKED_CONTEXT_FIELD_NUMBER: _ClassVar[int]
    PACKED_IDS_FIELD_NUMBER: _ClassVar[int]
    PACKED_ITEMS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    STAGES_FIELD_NUMBER: _ClassVar[int]
    ALL_ITEMS_FIELD_NUMBER: _ClassVar[int]
    EXCLUDE_FIELD_NUMBER: _ClassVar[int]
    PACKED_EXCLUDE_FIELD_NUMBER: _ClassVar[int]
    PIN_FIELD_NUMBER: _ClassVar[int]
    PACKED_PIN_FIELD_NUMBER: _ClassVar[int]
    EXPLAIN_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    packed_rows: Table
    model: str
    version: str
    packed_context: Table
    packed_ids: Column
    packed_items: Table
    rows: _containers.RepeatedCompositeFieldContainer[_struct_pb2.Value]
    context: _struct_pb2.Struct
    ids: _containers.RepeatedCompositeFieldContainer[_struct_pb2.Value]
    items: _containers.RepeatedCompositeFieldContainer[_struct_pb2.Value]
    user: _struct_pb2.Value
    raw: bool
    top_k: int
    output: str
    stages: bool
    all_items: bool
    exclude: _containers.RepeatedCompositeFieldContainer[_struct_pb2.Value]
    packed_exclude: Column
    pin: _containers.RepeatedCompositeFieldContainer[_struct_pb2.Value]
    packed_pin: Column
    explain: bool
    request_id: str
    def __init__(self, packed_rows: _Optional[_Union[Table, _Mapping]] = ..., model: _Optional[str] = ..., version: _Optional[str] = ..., packed_context: _Optional[_Union[Table, _Mapping]] = ..., packed_ids: _Optional[_Union[Column, _Mapping]] = ..., packed_items: _Optional[_Union[Table, _Mapping]] = ..., rows: _Optional[_Iterable[_Union[_struct_pb2.Value, _Mapping]]] = ..., context: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., ids: _Optional[_Iterable[_Union[_struct_pb2.Value, _Mapping]]] = ..., items: _Optional[_Iterable[_Union[_struct_pb2.Value, _Mapping]]] = ..., user: _Optional[_Union[_struct_pb2.Value, _Mapping]] = ..., raw: _Optional[bool] = ..., top_k: _Optional[int] = ..., output: _Optional[str] = ..., stages: _Optional[bool] = ..., all_items: _Optional[bool] = ..., exclude: _Optional[_Iterable[_Union[_struct_pb2.Value, _Mapping]]] = ..., packed_exclude: _Optional[_Union[Column, _Mapping]] = ..., pin: _Optional[_Iterable[_Union[_struct_pb2.Value, _Mapping]]] = ..., packed_pin: _Optional[_Union[Column, _Mapping]] = ..., explain: _Optional[bool] = ..., request_id: _Optional[str] = ...) -> None: ...

class Table(_message.Message):
    __slots__ = ("matrix", "rows", "type", "column_major", "names", "columns", "unordered")
    MATRIX_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    COLUMN_MAJOR_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    UNORDERED_FIELD_NUMBER: _ClassVar[int]
    matrix: bytes
    rows: int
    type: Type
    column_major: bool
    names: _containers.RepeatedScalarFieldContainer[str]
    columns: _containers.RepeatedCompositeFieldContainer[Column]
    unordered: bool
    def __init__(self, matrix: _Optional[bytes] = ..., rows: _Optional[int] = ..., type: _Optional[_Union[Type, str]] = ..., column_major: _Optional[bool] = ..., names: _Optional[_Iterable[str]] = ..., columns: _Optional[_Iterable[_Union[Column, _Mapping]]] = ..., unordered: _Optional[bool] = ...) -> None: ...

class Column(_message.Message):
    __slots__ = ("name", "type", "data", "shape", "lengths", "nulls", "position", "unreadable", "levels")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    NULLS_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    UNREADABLE_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    name: str
    type: Type
    data: bytes
    shape: _containers.RepeatedScalarFieldContainer[int]
    lengths: bytes
    nulls: bytes
    position: int
    unreadable: str
    levels: bool
    def __init__(self, name: _Optional[str] = ..., type: _Optional[_Union[Type, str]] = ..., data: _Optional[bytes] = ..., shape: _Optional[_Iterable[int]] = ..., lengths: _Optional[bytes] = ..., nulls: _Optional[bytes] = ..., position: _Optional[int] = ..., unreadable: _Optional[str] = ..., levels: _Optional[bool] = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("packed_scores", "packed_indices", "scores", "indices", "ids", "unscored", "outputs", "versions", "flags", "fresh", "unknown", "stages", "packed_ids", "packed_contributions", "contributions", "decisions", "request_id")
    class VersionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class DecisionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: str
        def __init__(self, key: _Optional[int] = ..., value: _Optional[str] = ...) -> None: ...
    class Stage(_message.Message):
        __slots__ = ("name", "packed_scores", "scores")
        NAME_FIELD_NUMBER: _ClassVar[int]
        PACKED_SCORES_FIELD_NUMBER: _ClassVar[int]
        SCORES_FIELD_NUMBER: _ClassVar[int]
        name: str
        packed_scores: Column
        scores: _containers.RepeatedScalarFieldContainer[float]
        def __init__(self, name: _Optional[str] = ..., packed_scores: _Optional[_Union[Column, _Mapping]] = ..., scores: _Optional[_Iterable[float]] = ...) -> None: ...
    PACKED_SCORES_FIELD_NUMBER: _ClassVar[int]
    PACKED_INDICES_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    UNSCORED_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    FLAGS_FIELD_NUMBER: _ClassVar[int]
    FRESH_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    STAGES_FIELD_NUMBER: _ClassVar[int]
    PACKED_IDS_FIELD_NUMBER: _ClassVar[int]
    PACKED_CONTRIBUTIONS_FIELD_NUMBER: _ClassVar[int]
    CONTRIBUTIONS_FIELD_NUMBER: _ClassVar[int]
    DECISIONS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    packed_scores: Column
    packed_indices: Column
    scores: _containers.RepeatedScalarFieldContainer[float]
    indices: _containers.RepeatedScalarFieldContainer[int]
    ids: _containers.RepeatedScalarFieldContainer[str]
    unscored: _containers.RepeatedScalarFieldContainer[int]
    outputs: _containers.RepeatedScalarFieldContainer[str]
    versions: _containers.ScalarMap[str, str]
    flags: _containers.RepeatedScalarFieldContainer[str]
    fresh: int
    unknown: int
    stages: _containers.RepeatedCompositeFieldContainer[Reply.Stage]
    packed_ids: Column
    packed_contributions: Column
    contributions: _containers.RepeatedScalarFieldContainer[float]
    decisions: _containers.ScalarMap[int, str]
    request_id: str
    def __init__(self, packed_scores: _Optional[_Union[Column, _Mapping]] = ..., packed_indices: _Optional[_Union[Column, _Mapping]] = ..., scores: _Optional[_Iterable[float]] = ..., indices: _Optional[_Iterable[int]] = ..., ids: _Optional[_Iterable[str]] = ..., unscored: _Optional[_Iterable[int]] = ..., outputs: _Optional[_Iterable[str]] = ..., versions: _Optional[_Mapping[str, str]] = ..., flags: _Optional[_Iterable[str]] = ..., fresh: _Optional[int] = ..., unknown: _Optional[int] = ..., stages: _Optional[_Iterable[_Union[Reply.Stage, _Mapping]]] = ..., packed_ids: _Optional[_Union[Column, _Mapping]] = ..., packed_contributions: _Optional[_Union[Column, _Mapping]] = ..., contributions: _Optional[_Iterable[float]] = ..., decisions: _Optional[_Mapping[int, str]] = ..., request_id: _Optional[str] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ("model", "version")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    model: str
    version: str
    def __init__(self, model: _Optional[str] = ..., version: _Optional[str] = ...) -> None: ...

class Description(_message.Message):
    __slots__ = ("name", "version", "inputs", "outputs", "named", "absent", "user_key", "item_key", "positions")
    class Input(_message.Message):
        __slots__ = ("name", "dtype", "shape", "scope", "used", "span", "examples")
        NAME_FIELD_NUMBER: _ClassVar[int]
        DTYPE_FIELD_NUMBER: _ClassVar[int]
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        SCOPE_FIELD_NUMBER: _ClassVar[int]
        USED_FIELD_NUMBER: _ClassVar[int]
        SPAN_FIELD_NUMBER: _ClassVar[int]
        EXAMPLES_FIELD_NUMBER: _ClassVar[int]
        name: str
        dtype: str
        shape: _containers.RepeatedScalarFieldContainer[int]
        scope: str
        used: bool
        span: _containers.RepeatedScalarFieldContainer[float]
        examples: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, name: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., scope: _Optional[str] = ..., used: _Optional[bool] = ..., span: _Optional[_Iterable[float]] = ..., examples: _Optional[_Iterable[str]] = ...) -> None: ...
    class Key(_message.Message):
        __slots__ = ("column", "dtype", "examples")
        COLUMN_FIELD_NUMBER: _ClassVar[int]
        DTYPE_FIELD_NUMBER: _ClassVar[int]
        EXAMPLES_FIELD_NUMBER: _ClassVar[int]
        column: str
        dtype: str
        examples: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, column: _Optional[str] = ..., dtype: _Optional[str] = ..., examples: _Optional[_Iterable[str]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    NAMED_FIELD_NUMBER: _ClassVar[int]
    ABSENT_FIELD_NUMBER: _ClassVar[int]
    USER_KEY_FIELD_NUMBER: _ClassVar[int]
    ITEM_KEY_FIELD_NUMBER: _ClassVar[int]
    POSITIONS_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: str
    inputs: _containers.RepeatedCompositeFieldContainer[Description.Input]
    outputs: _containers.RepeatedScalarFieldContainer[str]
    named: bool
    absent: str
    user_key: Description.Key
    item_key: Description.Key
    positions: str
    def __init__(self, name: _Optional[str] = ..., version: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[Description.Input, _Mapping]]] = ..., outputs: _Optional[_Iterable[str]] = ..., named: _Optional[bool] = ..., absent: _Optional[str] = ..., user_key: _Optional[_Union[Description.Key, _Mapping]] = ..., item_key: _Optional[_Union[Description.Key, _Mapping]] = ..., positions: _Optional[str] = ...) -> None: ...

class StatusRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StatusReply(_message.Message):
    __slots__ = ("cpu_seconds", "versions")
    class Version(_message.Message):
        __slots__ = ("model", "version", "state", "reason", "labels")
        MODEL_FIELD_NUMBER: _ClassVar[int]
        VERSION_FIELD_NUMBER: _ClassVar[int]
        STATE_FIELD_NUMBER: _ClassVar[int]
        REASON_FIELD_NUMBER: _ClassVar[int]
        LABELS_FIELD_NUMBER: _ClassVar[int]
        model: str
        version: str
        state: str
        reason: str
        labels: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, model: _Optional[str] = ..., version: _Optional[str] = ..., state: _Optional[str] = ..., reason: _Optional[str] = ..., labels: _Optional[_Iterable[str]] = ...) -> None: ...
    CPU_SECONDS_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    cpu_seconds: float
    versions: _containers.RepeatedCompositeFieldContainer[StatusReply.Version]
    def __init__(self, cpu_seconds: _Optional[float] = ..., versions: _Optional[_Iterable[_Union[StatusReply.Version, _Mapping]]] = ...) -> None: ...
