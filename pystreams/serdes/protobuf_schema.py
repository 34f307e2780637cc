"""The message indexes of Confluent's Protobuf format: a message's position in its .proto file."""

import base64
import re
from collections.abc import Iterator
from typing import Any

from pystreams.errors import SerializationError
from pystreams.serdes.avro.binary import encode_long, read_long
from pystreams.serdes.avro.errors import CONVERSION_ERRORS

# One index for each level of nesting.
type MessageIndexes = tuple[int, ...]

# Comments and strings are matched so that their content is skipped.
_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?|([\w.]+|[{};=])""",
    re.DOTALL,
)


def encode_indexes(indexes: MessageIndexes) -> bytes:
    """A count, then the indexes. The first message is written as a single zero."""
    return b"".join(map(encode_long, [0] if indexes == (0,) else [len(indexes), *indexes]))


def read_indexes(data: bytes, position: int) -> tuple[MessageIndexes, int]:
    indexes = []
    try:
        count, position = read_long(data, position)
        for _ in range(count):
            index, position = read_long(data, position)
            indexes.append(index)
    except CONVERSION_ERRORS:
        count = -1
    if count < 0:
        raise SerializationError("the schema id is not followed by Protobuf message indexes")
    return tuple(indexes) or (0,), position


def list_messages(schema_text: str) -> dict[MessageIndexes, str]:
    """Return the full name of each message in .proto source, or in a base64 file descriptor."""
    if "{" in schema_text or ";" in schema_text:
        return _scan_source(schema_text)
    from google.protobuf.descriptor_pb2 import FileDescriptorProto
    from google.protobuf.message import DecodeError

    try:
        file = FileDescriptorProto.FromString(base64.b64decode(schema_text))
    except ValueError, DecodeError:
        return {}
    return dict(_walk_descriptors(file.message_type, (), file.package))


def _walk_descriptors(
    messages: Any, parent: MessageIndexes, scope: str
) -> Iterator[tuple[MessageIndexes, str]]:
    for index, message in enumerate(messages):
        name = f"{scope}.{message.name}".removeprefix(".")
        yield (*parent, index), name
        yield from _walk_descriptors(message.nested_type, (*parent, index), name)


def _scan_source(source: str) -> dict[MessageIndexes, str]:
    """The registry has validated the source, so only braces and two keywords matter here."""
    names: dict[MessageIndexes, str] = {}
    child_counts: dict[MessageIndexes, int] = {}
    blocks: list[MessageIndexes | None] = [()]  # None for a block that is not a message
    package = ""
    statement: list[str] = []
    for token in filter(None, _TOKEN.findall(source)):
        if token not in ("{", "}", ";"):
            statement.append(token)
            continue
        parent = blocks[-1]
        match *statement, token:
            case "package", package_name, ";" if parent == ():
                package = package_name
            case "message", name, "{" if parent is not None:
                index = child_counts[parent] = child_counts.get(parent, -1) + 1
                names[*parent, index] = f"{names.get(parent, '')}.{name}"
                blocks.append((*parent, index))
            case *_, "{":
                blocks.append(None)
            case *_, "}" if parent != ():
                blocks.pop()
        statement.clear()
    return {indexes: (package + name).removeprefix(".") for indexes, name in names.items()}
