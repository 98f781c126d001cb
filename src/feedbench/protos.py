"""Builds protocol buffer classes from a table of their fields, so that none needs TensorFlow."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# For each message, its fields' names, numbers and types. A type in a list is repeated, which is
# also how a map is stored.
Messages = Mapping[str, Mapping[str, tuple[int, str | list[str]]]]


def message_class(messages: Messages, top: str) -> Any:
    """Returns the class that parses and writes the message named `top`."""
    kinds = descriptor_pb2.FieldDescriptorProto
    scalars = {"bytes": kinds.TYPE_BYTES, "float": kinds.TYPE_FLOAT, "int64": kinds.TYPE_INT64}
    file = descriptor_pb2.FileDescriptorProto(name=f"{top}.proto", syntax="proto3")
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        for name, (number, form) in fields.items():
            kind = form[0] if isinstance(form, list) else form
            message.field.add(
                name=name,
                number=number,
                label=kinds.LABEL_REPEATED if isinstance(form, list) else kinds.LABEL_OPTIONAL,
                type=scalars.get(kind, kinds.TYPE_MESSAGE),
                type_name=None if kind in scalars else f".{kind}",
            )
    pool = descriptor_pool.DescriptorPool()  # its own, so TensorFlow's can be loaded beside it
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(top))
