"""Confluent's wire format: a prefix that names the schema, then the body."""

from collections.abc import Callable
from uuid import UUID

from pystreams.errors import SerializationError
from pystreams.record import Headers

# Starts the canonical form of a key from a user's topic, which is compared but never written.
# Schema ids are positive 32-bit integers, so no registry assigns this one.
CANONICAL_PREFIX = b"\0\xff\xff\xff\xff"


def encode_prefix(id: int) -> bytes:
    return b"\0" + id.to_bytes(4)


def get_prefix(data: bytes) -> bytes:
    """Byte 0 and an id of four bytes, or byte 1 and a GUID of sixteen. It is not validated."""
    return data[:17] if data and data[0] else data[:5]


def parse_schema_id(prefix: bytes) -> int | UUID:
    if len(prefix) == 5 and prefix[0] == 0:
        return int.from_bytes(prefix[1:])
    if len(prefix) == 17 and prefix[0] == 1:
        return UUID(bytes=prefix[1:])
    raise SerializationError(
        "the bytes do not start with a schema id, so no registry's serializer wrote them; "
        "use the serde that the topic's producers use"
    )


def make_header_merger(is_key: bool) -> Callable[[bytes, Headers], tuple[bytes, Headers]]:
    """Moves a prefix kept in a header in front of the body. Left there, it would go stale."""
    name = "__key_schema_id" if is_key else "__value_schema_id"

    def merge_headers(data: bytes, headers: Headers) -> tuple[bytes, Headers]:
        for header, prefix in reversed(headers):
            if header == name:
                return (prefix or b"") + data, [each for each in headers if each[0] != name]
        return data, headers

    return merge_headers
