"""Where records enter and leave a sub-topology."""

import itertools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from pystreams.config import StartFrom
from pystreams.errors import RecordTooLargeError
from pystreams.names import NAME_RULE, is_legal
from pystreams.operators.base import (
    Destination,
    EncodedValue,
    Forward,
    Operator,
    OperatorBinding,
    Step,
)
from pystreams.operators.provisional import write_or_wait, write_provisionally
from pystreams.partitioning import Partitioner, Placement, resolve_partitioner
from pystreams.read_fields import Fields, find_read_fields
from pystreams.record import Headers, Record, TopicPartition
from pystreams.serdes import Serde
from pystreams.serdes.base import Codec, SerdeTarget, get_codec, has_schema_ids
from pystreams.serdes.binding import is_same_serde, raise_encode_error
from pystreams.state.spec import DEFAULT_VALUE_SERDE, StoreSpecs

TimestampExtractor = Callable[[Record[Any, Any]], int]

_HEADER_OVERHEAD = 10
_BATCH_OVERHEAD = 128
_DEFAULT_MESSAGE_BYTES = 1_048_588
_MAX_CACHED_KEYS, _MAX_KEY_BYTES = 16_384, 256  # limits of a sink's partition cache


@dataclass(frozen=True)
class Source(Operator):
    """The runtime decodes its records. An internal topic's name lacks the application id."""

    topics: tuple[str, ...] | re.Pattern[str]
    key_serde: Serde
    value_serde: Serde
    timestamp_extractor: TimestampExtractor | None = None
    partitions: int | None = None
    partitioner: Partitioner | None = None
    internal: bool = False
    is_global: bool = False
    ordered: bool = True  # False: an internal topic's records are never reordered
    start_from: StartFrom | None = None  # None: the application's

    is_pure = forwards_values = True

    def find_read_fields(self, stores: StoreSpecs) -> Fields:
        extract = self.timestamp_extractor
        return find_read_fields(extract, 0, is_record=True) if extract else frozenset()

    def bind(self, binding: OperatorBinding) -> Step:
        return binding.forward

    def reads(self, topic: str) -> bool:
        if isinstance(self.topics, tuple):
            return topic in self.topics
        return self.topics.fullmatch(topic) is not None

    @property
    def label(self) -> str:
        return ", ".join(self.topics) if isinstance(self.topics, tuple) else self.topics.pattern


@dataclass(frozen=True)
class Sink(Operator):
    topic: str
    key_serde: Serde
    value_serde: Serde
    partitioner: Partitioner | None = None
    internal: bool = False
    drops_null_keys: bool = False
    # If set, a record whose partition cannot be known yet goes to every partition. The bound
    # function takes the record and returns the value to send.
    bind_broadcast: Callable[[OperatorBinding], Callable[[Any, Any, int, Headers], Any]] | None = (
        None
    )

    only_reads = True

    def bind(self, binding: OperatorBinding) -> Forward:
        destination = binding.task.get_destination(self.topic, internal=self.internal)
        write = self._bind_writer(binding, destination)
        if destination.matches is None or not has_schema_ids(self.key_serde):
            return write
        if self.bind_broadcast or destination.is_lookup_only:
            fallback = self._bind_fallback(binding, destination)
            return write_provisionally(binding.task, write, fallback)
        topic, serde = destination.matches
        return write_or_wait(write, get_codec(serde, topic, is_key=True).encode)

    def _bind_fallback(self, binding: OperatorBinding, destination: Destination) -> Forward:
        """A lookup in an empty table finds nothing in any partition, so one of them will do."""
        uncached = replace(self, partitioner=lambda key, count: 0)

        @cache
        def get_writer(partition: TopicPartition) -> Forward:
            only = Destination(destination.topic, [partition], destination.max_record_bytes)
            return uncached._bind_writer(binding, only)

        partitions = destination.partitions
        if self.bind_broadcast is None:
            return get_writer(partitions[binding.task.partition % len(partitions)])
        prepare_value = self.bind_broadcast(binding)

        def broadcast(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            value = prepare_value(key, value, timestamp, headers)
            for partition in partitions:
                get_writer(partition)(key, value, timestamp, headers)

        return broadcast

    def _bind_writer(self, binding: OperatorBinding, destination: Destination) -> Forward:
        topic, partitions, max_record_bytes = destination[:3]
        encode_key = self._bind_key_codec(topic).encode
        encode_value = self._bind_value_encoder(binding, topic)
        choose, count = self.get_partitioner(destination), len(partitions)
        first = binding.task.partition % count
        round_robin = itertools.cycle([*partitions[first:], *partitions[:first]])
        emit, drops_null_keys = binding.task.outputs.append, self.drops_null_keys
        # A lookup beats hashing, for as long as there are few keys.
        cached: dict[bytes, TopicPartition] = binding.task.get_shared(
            f"{binding.name} {topic}", dict
        )
        is_caching = not callable(self.partitioner)

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            nonlocal is_caching
            raw_key: bytes | None
            if key is not None:
                try:
                    raw_key = encode_key(key)
                except Exception as error:
                    raise_encode_error(error, self.key_serde, key, is_key=True)
                size = len(raw_key)
                partition = cached.get(raw_key) if is_caching else None
                if partition is None:
                    partition = partitions[choose(raw_key, count)]
                    if is_caching and len(cached) < _MAX_CACHED_KEYS and size <= _MAX_KEY_BYTES:
                        cached[raw_key] = partition
                    else:
                        is_caching = False
            elif drops_null_keys:
                return
            else:
                raw_key, partition, size = None, next(round_robin), 0
            if value is not None:
                try:
                    value = encode_value(value)
                except Exception as error:
                    raise_encode_error(error, self.value_serde, value, is_key=False)
                size += len(value)
            if headers:
                size += count_header_bytes(headers)
            if size > max_record_bytes:
                raise create_too_large_error(size, destination)
            emit((partition, timestamp, raw_key, value, headers))

        return process

    def copies_source_bytes(self, encoded: EncodedValue | None) -> bool:
        """Return True if it writes the source record's value as it was read. A user's topic gets
        this serde's spelling instead."""
        return bool(
            self.internal and encoded and encoded.is_from_source and self._is_plain_json(encoded)
        )

    def _is_plain_json(self, encoded: EncodedValue) -> bool:
        return all(is_same_serde(s, DEFAULT_VALUE_SERDE) for s in (self.value_serde, encoded.serde))

    def _bind_value_encoder(self, binding: OperatorBinding, topic: str) -> Callable[[Any], bytes]:
        encode = get_codec(self.value_serde, topic, is_key=False, target=self._target).encode
        encoded, task = binding.encoded_input, binding.task
        if self.copies_source_bytes(encoded):
            return lambda value: task.raw.value
        if encoded and not encoded.is_from_source and self._is_plain_json(encoded):
            return lambda value: data if type(data := encoded.stored) is bytes else encode(value)
        return encode

    def get_partitioner(self, destination: Destination) -> Placement:
        """From a key as this sink encodes it, to its partition."""
        choose = destination.placement or resolve_partitioner(self.partitioner)
        keys = self._bind_key_codec(destination.topic)
        get_key = keys.get_partition_key
        if self.internal:
            get_key = bind_repartition_key(
                keys, destination.matches, destination.is_placed_canonically
            )
        return choose if get_key is None else lambda raw, count: choose(get_key(raw), count)

    @property
    def _target(self) -> SerdeTarget:
        return "repartition" if self.internal else "topic"

    def _bind_key_codec(self, topic: str) -> Codec:
        return get_codec(self.key_serde, topic, is_key=True, target=self._target)


@dataclass(frozen=True)
class RoutingSink(Operator):
    """A sink whose topic is chosen per record."""

    chooser: Callable[[Any, Any], str]
    key_serde: Serde
    value_serde: Serde
    partitioner: Partitioner | None = None

    def bind(self, binding: OperatorBinding) -> Forward:
        @cache
        def get_sink(topic: str) -> Forward:
            if not is_legal(topic):
                raise ValueError(f"{topic!r} cannot name a topic: {NAME_RULE}")
            sink = Sink(topic, self.key_serde, self.value_serde, self.partitioner)
            return sink.bind(replace(binding, encoded_input=None))  # the chooser may mutate it

        chooser = self.chooser

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            get_sink(chooser(key, value))(key, value, timestamp, headers)

        return process


def bind_repartition_key(
    keys: Codec, matches: tuple[str, Serde] | None, is_placed_canonically: bool
) -> Callable[[bytes], bytes] | None:
    """Map a key in a repartition topic to the bytes that are hashed. None if they are the same.

    `matches` is the user's topic that it is co-partitioned with, and that topic's key serde.
    """
    get_partition_key, canonicalize = keys.get_partition_key, keys.canonicalize
    if is_placed_canonically and canonicalize:
        get_part = get_partition_key or bytes
        return lambda raw: get_part(canonicalize(raw))
    if matches is None or get_partition_key is None:
        return get_partition_key
    # That topic's producers hash their own framing of the key, such as a schema id.
    source_codec = get_codec(matches[1], matches[0], is_key=True)
    encode = source_codec.encode_as_producers or source_codec.encode
    get_source_partition_key = source_codec.get_partition_key or bytes
    return lambda raw: get_source_partition_key(encode(keys.decode(raw)))


def get_max_record_bytes(topic_config: Mapping[str, str]) -> int:
    """The most bytes of key, value and headers that one record of the topic can have."""
    return int(topic_config.get("max.message.bytes", _DEFAULT_MESSAGE_BYTES)) - _BATCH_OVERHEAD


def count_header_bytes(headers: Headers) -> int:
    return sum(len(name.encode()) + len(value or b"") + _HEADER_OVERHEAD for name, value in headers)


def create_too_large_error(size: int, destination: Destination) -> RecordTooLargeError:
    return RecordTooLargeError(
        f"a record of {size:,} bytes is too large for topic {destination.topic!r}, which takes "
        f"{destination.max_record_bytes:,}: make it smaller, or raise the topic's max.message.bytes"
    )
