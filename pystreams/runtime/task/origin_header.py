"""Carries a record's input through repartition topics, for its dead letter.

The header is added only under a `DeadLetter` policy. It is MessagePack of `_EncodedOrigin`.
"""

from collections.abc import Collection
from typing import Any

import msgspec

from pystreams.operators.base import Origin, Step, TaskContext
from pystreams.operators.source_sink import count_header_bytes
from pystreams.record import INTERNAL_HEADER_PREFIX, Headers, Record

ORIGIN_HEADER = f"{INTERNAL_HEADER_PREFIX}origin"

# Once one input has been copied this much, its other results carry only its location. This keeps
# a large record that is split into many from costing quadratic space.
MAX_COPIED_BYTES = 1 << 20
_RESERVED_BYTES = 128  # for this header's name, and other internal headers


class _EncodedOrigin(msgspec.Struct, array_like=True, gc=False):
    topic: str
    partition: int
    offset: int
    timestamp: int
    is_emission: bool
    content: tuple[bytes | None, bytes | None, Headers] | None


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_EncodedOrigin).decode


def add_origin_header(
    sink: Step, task: TaskContext, max_record_bytes: int, repartition_topics: Collection[str]
) -> Step:
    """Wrap a repartition sink so that each of its records has the header."""
    outputs = task.outputs
    last_origin: Origin | None = None
    full_header, short_header, copied_bytes = b"", b"", 0

    def process(*arguments: Any) -> None:
        nonlocal last_origin, full_header, short_header, copied_bytes
        output_count = len(outputs)
        sink(*arguments)
        for index in range(output_count, len(outputs)):
            if (origin := task.get_origin()) != last_origin:
                last_origin, full_header = origin, _encode_origin(origin, repartition_topics)
                short_header, copied_bytes = b"", 0
            partition, timestamp, key, value, headers = outputs[index]
            record_bytes = len(key or b"") + len(value or b"") + count_header_bytes(headers)
            free_bytes = max_record_bytes - _RESERVED_BYTES - record_bytes
            header = full_header
            copied_bytes += len(header)
            if len(header) > free_bytes or copied_bytes > MAX_COPIED_BYTES:
                header = short_header = short_header or _remove_content(full_header)
            if len(header) <= free_bytes:
                headers = [*headers, (ORIGIN_HEADER, header)]
                outputs[index] = partition, timestamp, key, value, headers

    return process


def find_upstream_origin(record: Record[Any, Any]) -> tuple[Origin, bool] | None:
    """For a raw repartition record, return its origin, and whether that has its own content.
    If not, it has the content of `record`."""
    header = _find_header(record.headers)
    if header is None:
        return None
    origin = _decode(header)
    key, value, headers = origin.content or (record.key, record.value, record.headers)
    upstream = Record(
        key, value, origin.timestamp, headers, origin.topic, origin.partition, origin.offset
    )
    return Origin(upstream, origin.is_emission), origin.content is not None


def _encode_origin(origin: Origin, repartition_topics: Collection[str]) -> bytes:
    record = origin.record
    if record.topic in repartition_topics and (header := _find_header(record.headers)):
        return header
    content = record.key, record.value, record.headers
    location = record.topic, record.partition, record.offset
    return _encode(_EncodedOrigin(*location, record.timestamp, origin.is_emission, content))


def _remove_content(header: bytes) -> bytes:
    return _encode(msgspec.structs.replace(_decode(header), content=None))


def _find_header(headers: Headers) -> bytes | None:
    return next((value for name, value in reversed(headers) if name == ORIGIN_HEADER), None)
