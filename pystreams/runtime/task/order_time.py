"""Order time: the key by which a task merges its inputs and reorders a repartition topic.

A source record's order time is its timestamp. A repartition record has the order time of the input
record that caused it, raised if necessary so that it never decreases for one sink of one task.
Sorting by it therefore never changes one writer's order. It is sent in a header only where it
differs from the record's timestamp.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from pystreams.operators.base import Forward
from pystreams.record import INTERNAL_HEADER_PREFIX, Headers
from pystreams.transport.protocol import RawRecord

ORDER_TIME_HEADER = f"{INTERNAL_HEADER_PREFIX}t"  # a big-endian int64


class _HasOrderTime(Protocol):
    order_time: int


@dataclass(slots=True)
class SinkOrderTime:
    """The highest order time that one sink has written. It is committed with the offsets."""

    time: int


def stamp_order_time(sink: Forward, context: _HasOrderTime, last: SinkOrderTime) -> Forward:
    def process(key: object, value: object, timestamp: int, headers: Headers) -> None:
        time = context.order_time
        if time < last.time:
            time = last.time
        # A record may already have a header of this name. The last one counts.
        if time != timestamp or (headers and ORDER_TIME_HEADER in dict(headers)):
            headers = [*headers, (ORDER_TIME_HEADER, time.to_bytes(8, signed=True))]
        sink(key, value, timestamp, headers)
        last.time = time  # not for a record that the sink rejects

    return process


def read_order_times(records: Sequence[RawRecord]) -> list[int]:
    return [
        int.from_bytes(stamp, signed=True)
        if record.headers and (stamp := dict(record.headers).get(ORDER_TIME_HEADER))
        else record.timestamp
        for record in records
    ]
