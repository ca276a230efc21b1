"""The protocol's messages, in a pool of their own so that tritonclient can share the process."""

from importlib.resources import files
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

SERVICE = "inference.GRPCInferenceService"

POOL = DescriptorPool()
POOL.Add(
    FileDescriptorSet.FromString((files(__package__) / "inference.binpb").read_bytes()).file[0]
)


def message(name: str) -> Any:
    return GetMessageClass(POOL.FindMessageTypeByName(f"inference.{name}"))
