"""Decodes raw records column by column, or JSON values just before their use."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import count, repeat
from typing import Any, NoReturn

from pystreams.durations import END_OF_TIME, EPOCH, MILLISECOND, NO_TIME, looks_like_epoch_seconds
from pystreams.operators.base import Forward, is_record_error
from pystreams.read_fields import Fields
from pystreams.record import Headers, Record, TopicPartition, remove_internal_headers
from pystreams.runtime.worker_context import WorkerContext
from pystreams.serdes.base import Codec, SerdeTarget, get_codec, get_format
from pystreams.serdes.json_projection import project_codec
from pystreams.transport.protocol import RawRecord

# Order time, raw record, its partition, the function to call, and that function's arguments.
type Row = tuple[int, RawRecord, TopicPartition, Forward, Any, Any, int, Headers]
type _Errors = dict[int, Exception]  # by index in the batch


class RecordBatch:
    """Parallel lists. `order_times` never decreases, so that runs can be found by bisection."""

    def __init__(
        self,
        partition: TopicPartition,
        records: list[RawRecord],
        order_times: list[int],
        forwards: list[Forward],
        keys: list[Any],
        values: list[Any],
        timestamps: list[int],
        headers: list[Headers],
    ) -> None:
        self.partition = partition
        self.records = records
        self.order_times = order_times
        self.timestamps = timestamps
        self.has_headers = any(headers)
        self._counted_times: list[int] | None = None  # `timestamps` without the discarded ones
        self._forwards, self._keys, self._values, self._headers = forwards, keys, values, headers

    def get_rows(self, start: int, stop: int) -> Iterator[Row]:
        columns: list[list[Any]] = [self.order_times, self.records, self._forwards, self._keys]
        columns += [self._values, self.timestamps, self._headers]
        if start or stop < len(self.records):
            columns = [column[start:stop] for column in columns]
        return zip(*columns[:2], repeat(self.partition), *columns[2:], strict=False)

    def discard_timestamp(self, index: int) -> None:
        """Keep a rejected record's timestamp from advancing the order time."""
        self._counted_times = self._counted_times or self.timestamps.copy()
        self._counted_times[index] = NO_TIME
        self.order_times = _compute_running_max(self._counted_times)


class RecordDecoder:
    """Calls the serdes and the timestamp extractor once per record. A record that fails keeps its
    index in the batch, with a function that raises its error in place of the source node."""

    def __init__(
        self,
        worker: WorkerContext,
        partition: TopicPartition,
        source: str,
        forward: Forward,
        fields: Fields,
        input_count: int,
    ) -> None:
        """`fields` are those of the values that `forward` reads. `input_count` is the number of
        partitions that the task reads."""
        operator = worker.plan.sources[source]
        target: SerdeTarget = "repartition" if operator.internal else "topic"
        requeued = (
            t for t, requeue in worker.layout.requeues.items() if requeue == partition.topic
        )
        topic = next(requeued, partition.topic)
        self._key_codec = get_codec(operator.key_serde, topic, is_key=True, target=target)
        self._value_codec = get_codec(operator.value_serde, topic, is_key=False, target=target)
        if fields is not None:
            self._value_codec = project_codec(self._value_codec, fields)
        self._partition = partition
        self._is_lazy = fields is None and _can_decode_lazily(worker, source, input_count)
        self._forward = _add_decoder(forward, self._value_codec) if self._is_lazy else forward
        self._is_internal = operator.internal
        self._extract_timestamp = operator.timestamp_extractor
        self._wall_clock = worker.wall_clock
        self._max_ahead = worker.config.max_timestamp_ahead

    def decode(self, records: list[RawRecord], order_times: list[int] | None) -> RecordBatch:
        """`order_times` defaults to the timestamps. The batch ends early at an error that no
        record caused, such as a registry outage."""
        keys: list[Any] = [record.key for record in records]
        values: list[Any] = [record.value for record in records]
        headers = [record.headers for record in records]
        timestamps = [record.timestamp for record in records]
        errors: _Errors = {}
        if any(headers):
            self._consume_headers(keys, values, headers, errors)
        keys = _decode_column(self._key_codec, keys, errors)
        del values[len(keys) :]
        if not self._is_lazy:
            values = _decode_column(self._value_codec, values, errors)
        del timestamps[len(values) :]
        if self._extract_timestamp:
            timestamps = self._extract_timestamps(records, keys, values, timestamps, errors)
        # Sorting an ordered list is faster than min() and max(), and shows that it is ordered.
        ascending = sorted(timestamps)
        if errors or not self._is_valid_range(ascending[0], ascending[-1]):
            timestamps = _map_column(self._validate_timestamp, timestamps, errors)
        forwards = [self._forward] * len(timestamps)
        for index, error in errors.items():
            if index < len(timestamps):
                forwards[index], timestamps[index] = partial(_raise_error, error), NO_TIME
        if order_times is None or order_times == timestamps:
            order_times = timestamps
        else:
            order_times = order_times[: len(timestamps)]
            ascending = sorted(order_times)
        if order_times != ascending:
            order_times = _compute_running_max(order_times)
        return RecordBatch(
            self._partition,
            records if len(records) == len(timestamps) else records[: len(timestamps)],
            order_times,
            forwards,
            keys,
            values,
            timestamps,
            headers,
        )

    def _consume_headers(
        self, keys: list[Any], values: list[Any], headers: list[Headers], errors: _Errors
    ) -> None:
        """Remove the runtime's own headers, and move serdes' framing into the key and value."""
        if self._is_internal:
            headers[:] = [each and remove_internal_headers(each) for each in headers]
        merge_into_key, merge_into_value = (
            self._key_codec.merge_headers,
            self._value_codec.merge_headers,
        )
        if not (merge_into_key or merge_into_value):
            return
        for index, (key, value) in enumerate(zip(keys, values, strict=True)):
            try:
                if merge_into_key and headers[index] and key is not None:
                    keys[index], headers[index] = merge_into_key(key, headers[index])
                if merge_into_value and headers[index]:
                    merged, headers[index] = merge_into_value(value or b"", headers[index])
                    values[index] = None if value is None else merged
            except Exception as error:
                errors[index], keys[index], values[index] = error, None, None

    def _extract_timestamps(
        self,
        records: list[RawRecord],
        keys: list[Any],
        values: list[Any],
        timestamps: list[int],
        errors: _Errors,
    ) -> list[int]:
        extract = self._extract_timestamp
        assert extract is not None
        topic, partition = self._partition
        arguments = [
            Record(key, value, timestamp, [*raw.headers], topic, partition, raw.offset)
            for raw, key, value, timestamp in zip(records, keys, values, timestamps, strict=False)
        ]
        extracted = _map_column(extract, arguments, errors)
        if set(map(type, extracted)) == {int}:
            return extracted
        return [each or 0 for each in _map_column(convert_to_millis, extracted, errors)]

    def _get_max_valid_timestamp(self) -> int:
        if self._is_internal:  # validated where it entered the application
            return END_OF_TIME
        return min(self._wall_clock() + self._max_ahead // MILLISECOND, END_OF_TIME - 1)

    def _is_valid_range(self, lowest: int, highest: int) -> bool:
        if self._extract_timestamp and len(str(lowest)) <= 10 <= len(str(highest)):
            return False  # it may include epoch seconds
        return lowest >= 0 and highest <= self._get_max_valid_timestamp()

    def _validate_timestamp(self, timestamp: int) -> int:
        if timestamp < 0:
            raise ValueError(
                f"the timestamp {timestamp} is negative; a timestamp_extractor can supply another"
            )
        if self._extract_timestamp and looks_like_epoch_seconds(timestamp):
            raise ValueError(
                f"the timestamp extractor returned {timestamp}, which looks like epoch seconds: "
                "return epoch milliseconds or a datetime"
            )
        if timestamp > self._get_max_valid_timestamp():
            raise ValueError(
                f"the timestamp {timestamp} is ahead of the wall clock by more than "
                f"max_timestamp_ahead ({self._max_ahead})"
            )
        return timestamp


def _can_decode_lazily(worker: WorkerContext, source: str, input_count: int) -> bool:
    """A JSON value that is decoded just before its use stays in the CPU cache. That is too late if
    a corrupt record's timestamp could meanwhile advance another input or a watermark. An ordered
    repartition source is merged by order times, which do not depend on decoding."""
    plan, timing = worker.plan, worker.timing
    operator = plan.sources[source]
    if operator.timestamp_extractor or get_format(operator.value_serde) != "json":
        return False
    is_watched = any(source in plan.upstream[s] for s in timing.watched | timing.ordered)
    return source in timing.ordered or (input_count == 1 and not is_watched)


def _add_decoder(forward: Forward, codec: Codec) -> Forward:
    decode = codec.decode

    def decode_value(key: Any, data: bytes | None, timestamp: int, headers: Headers) -> None:
        forward(key, None if data is None else decode(data), timestamp, headers)

    return decode_value


def _decode_column(codec: Codec, column: list[Any], errors: _Errors) -> list[Any]:
    null_count = 0 if all(column) else column.count(None)
    if null_count == len(column):
        return column
    decode = codec.decode
    if null_count:
        return _map_column(lambda data: None if data is None else decode(data), column, errors)
    if codec.decode_many and not errors:
        try:
            return codec.decode_many(column)
        except Exception:
            pass  # find the failing records one by one
    return _map_column(decode, column, errors)


def _map_column(
    function: Callable[[Any], Any], column: Sequence[Any], errors: _Errors
) -> list[Any]:
    """Return `function` of each item, or None where the record is in `errors` or gets added."""
    results: list[Any] = []
    calls = map(function, column)
    if failed := set(errors):
        calls = map(
            lambda index, item: None if index in failed else function(item), count(), column
        )
    while len(results) < len(column):
        try:
            results.extend(calls)  # keeps the results before an error, and resumes after it
            if len(results) < len(column):
                raise RuntimeError("a serde or timestamp extractor raised StopIteration")
        except Exception as error:
            errors[len(results)] = error
            results.append(None)
            if not is_record_error(error):
                break
    return results


def convert_to_millis(timestamp: object) -> int:
    if type(timestamp) is int:
        return timestamp
    if not isinstance(timestamp, datetime):
        raise TypeError(
            f"the timestamp extractor returned a {type(timestamp).__name__}, "
            "not an int of epoch milliseconds or a datetime"
        )
    if timestamp.utcoffset() is None:
        raise ValueError(
            f"the timestamp extractor returned {timestamp}, which has no time zone: set its tzinfo"
        )
    return (timestamp - EPOCH) // MILLISECOND


def _compute_running_max(times: list[int]) -> list[int]:
    highest = times[0]
    return [(highest := time) if time > highest else highest for time in times]


def _raise_error(error: Exception, *_: object) -> NoReturn:
    raise error
