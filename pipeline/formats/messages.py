"""Protobuf classes for other projects' messages, where their own packages cost too much to import or install."""

from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def declare(messages: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """A class for each message. A field is spelled as in a .proto file: `repeated bytes value = 1`."""
    described = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="declared.proto", syntax="proto3")
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        for *repeated, kind, name, _, number in map(str.split, fields):
            field = message.field.add(name=name, number=int(number))
            field.label = described.LABEL_REPEATED if repeated else described.LABEL_OPTIONAL
            if kind in messages:
                field.type, field.type_name = described.TYPE_MESSAGE, kind
            else:
                field.type = described.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in messages}
