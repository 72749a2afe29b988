"""Server reflection, in both its versions."""

from collections.abc import Sequence
from typing import Any

from google.protobuf import descriptor_pool
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.text_format import MessageToString, Parse
from grpc_reflection.v1alpha import reflection, reflection_pb2

# grpcio-reflection has only v1alpha. The protocol is the same under both names.
SERVICE_NAMES = reflection.SERVICE_NAME.replace("v1alpha", "v1"), reflection.SERVICE_NAME


def reflection_servicer(services: Sequence[str]) -> Any:
    """It has a pool of its own, so that our description of v1 cannot clash with one that the program imports."""
    pool = descriptor_pool.DescriptorPool()
    for service in (*services, reflection.SERVICE_NAME):
        _add(pool, descriptor_pool.Default().FindServiceByName(service).file)
    alpha = MessageToString(FileDescriptorProto.FromString(reflection_pb2.DESCRIPTOR.serialized_pb))
    pool.Add(Parse(alpha.replace("v1alpha", "v1"), FileDescriptorProto()))
    return reflection.aio.ReflectionServicer([*services, *SERVICE_NAMES], pool)


def _add(pool: descriptor_pool.DescriptorPool, file: FileDescriptor) -> None:
    for dependency in file.dependencies:
        _add(pool, dependency)
    pool.AddSerializedFile(file.serialized_pb)
