"""Encoding of requests and decoding of responses."""

from collections import namedtuple
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from io import BytesIO
from itertools import groupby
from typing import Any, NamedTuple

from aiokafka.protocol.abstract import AbstractType
from aiokafka.protocol.types import Array, CompactArray, Schema

from pystreams.record import TopicPartition


class Fields(Schema):  # type: ignore[misc]
    """A structure that decodes to a named tuple. A flexible one ends in tagged fields."""

    def __init__(self, flexible: bool = False, /, **fields: Any) -> None:
        super().__init__(*fields.items(), tagged_fields=() if flexible else None)
        self._row: Any = namedtuple("Row", fields)  # type: ignore[misc]

    def decode(self, data: BytesIO) -> Any:
        return self._row._make(super().decode(data))


class Uuid(AbstractType[bytes]):  # type: ignore[misc]
    @classmethod
    def encode(cls, value: bytes) -> bytes:
        return value

    @classmethod
    def decode(cls, data: BytesIO) -> bytes:
        return data.read(16)


def flexible(**fields: Any) -> Fields:
    return Fields(True, **fields)


def struct_array(**fields: Any) -> Array:
    return Array(Fields(**fields))


def flexible_array(**fields: Any) -> Array:
    return CompactArray(flexible(**fields))


class Api(NamedTuple):
    name: str
    key: int
    version: int  # the highest that we support
    request: Fields
    response: Fields
    # Lower versions that encode the request identically, with their response schema if it differs.
    lower_versions: Mapping[int, Fields | None] = {}

    def negotiate(self, supported: Container[int]) -> Api | None:
        """Return this API at the highest version that is also in `supported`."""
        if self.version in supported:
            return self
        for version, response in sorted(self.lower_versions.items(), reverse=True):
            if version in supported:
                return self._replace(version=version, response=response or self.response)
        return None

    def __call__(self, **fields: Any) -> Request:
        return Request(self, [self.request.encode([fields[name] for name in self.request.names])])


class Request(NamedTuple):
    api: Api
    body: Sequence[bytes | bytearray]  # in parts, so that large ones are copied only once


def group_by_topic(entries: Iterable[tuple[TopicPartition, *tuple[Any, ...]]]) -> list[Any]:
    """Group `(partition, *fields)` entries by topic name, preserving their order."""
    return [
        (topic, [(entry[0].partition, *entry[1:]) for entry in run])
        for topic, run in groupby(entries, key=lambda entry: entry[0].topic)
    ]


def group_indexes_by_topic(partitions: Iterable[TopicPartition]) -> list[tuple[str, list[int]]]:
    runs = groupby(sorted(partitions), key=lambda item: item.topic)
    return [(topic, [item.partition for item in run]) for topic, run in runs]


def iter_partitions(response: Any) -> Iterator[tuple[TopicPartition, Any]]:
    for topic in response.topics:
        for row in topic.partitions:
            yield TopicPartition(topic.name, row.partition), row
