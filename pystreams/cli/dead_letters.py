"""Turns dead letters back into the input records that they were made from."""

from collections import Counter
from collections.abc import Iterator

from pystreams.operators.source_sink import count_header_bytes, get_max_record_bytes
from pystreams.partitioning import STRATEGIES
from pystreams.record import Outgoing, TopicPartition
from pystreams.runtime.task.error_handler import ERROR_HEADER_PREFIX
from pystreams.runtime.topics.meta_topic import fetch_record, scan_partition
from pystreams.transport.protocol import RawRecord, Transport


class _NotReplayableError(Exception):
    """Its message completes "N dead letters ..."."""


class DeadLetterReader:
    """Reads a dead-letter topic once, and counts what it finds."""

    def __init__(self, transport: Transport, *, skips_partly_processed: bool) -> None:
        self._transport = transport
        self._skips_partly_processed = skips_partly_processed
        self._topics = transport.run(transport.describe_topics())
        self._max_record_bytes: dict[str, int] = {}
        self._seen_inputs: set[tuple[TopicPartition, int]] = set()
        self.counts_by_topic: Counter[str] = Counter()
        self.counts_by_problem: Counter[str] = Counter()
        self.partly_processed_count = 0  # of the records that failed behind an internal topic

    def read(
        self, partition: TopicPartition, offsets: range
    ) -> Iterator[tuple[int, Outgoing | None]]:
        """Yield each letter's offset, with the record to write, if there is one."""
        for letter in scan_partition(self._transport, partition, offsets.start, offsets.stop):
            if letter.offset >= offsets.stop:  # a replayed record may have failed again by now
                return
            try:
                yield letter.offset, self._restore_record(letter)
            except _NotReplayableError as error:
                self.counts_by_problem[str(error)] += 1
                yield letter.offset, None

    def _restore_record(self, letter: RawRecord) -> Outgoing:
        fields = {
            name.removeprefix(ERROR_HEADER_PREFIX): (value or b"").decode(errors="replace")
            for name, value in letter.headers
            if name.startswith(ERROR_HEADER_PREFIX)
        }
        try:
            number, offset = int(fields["partition"]), int(fields["offset"])
            location = TopicPartition(fields["topic"], number), offset
            topic = fields.get("requeued_from", fields["topic"])
            # Letters of a topic with one partition omit the count, as do other programs'.
            is_single = number == 0 and "operator" in fields
            partition_count = int(fields.get("partition_count", is_single))
        except KeyError, ValueError:
            raise _NotReplayableError("have no headers that name their input") from None
        if offset < 0:
            raise _NotReplayableError("are buffered records, not input")
        if topic.endswith("-repartition") or topic.startswith("__"):
            raise _NotReplayableError(f"are records of internal topic {topic!r}")
        if topic not in self._topics or not 0 <= number < self._topics[topic].partitions:
            raise _NotReplayableError(f"are from {topic!r}, or a partition of it, that is missing")
        if "repartition" in fields and self._skips_partly_processed:
            raise _NotReplayableError("failed behind a repartition or in a sink")
        if "repartition" in fields:  # several results of one input may have failed
            if location in self._seen_inputs:
                raise _NotReplayableError("have the same input as an earlier one")
            self._seen_inputs.add(location)
        record: RawRecord | None = letter
        if fields.get("input_omitted") == "true":
            record = fetch_record(self._transport, *location)
        if record is None:
            raise _NotReplayableError(f"omit their input, which {topic!r} no longer has")
        key, value = record.key, record.value
        headers = [each for each in record.headers if not each[0].startswith(ERROR_HEADER_PREFIX)]
        size = len(key or b"") + len(value or b"") + count_header_bytes(headers)
        if size > self._get_max_record_bytes(topic):
            raise _NotReplayableError(f"are above the max.message.bytes of {topic!r}")
        if key is not None and partition_count > 0:
            number = _find_partition(key, number, partition_count, self._topics[topic].partitions)
        self.counts_by_topic[topic] += 1
        self.partly_processed_count += "repartition" in fields
        return TopicPartition(topic, number), record.timestamp, key, value, headers

    def _get_max_record_bytes(self, topic: str) -> int:
        if topic not in self._max_record_bytes:
            configs = self._transport.run(self._transport.describe_topic_configs([topic]))
            self._max_record_bytes[topic] = get_max_record_bytes(configs.get(topic, {}))
        return self._max_record_bytes[topic]


def _find_partition(key: bytes, old_partition: int, old_count: int, count: int) -> int:
    """Return where the key belongs now that its topic has `count` partitions."""
    if old_count == count:
        return old_partition
    for partitioner in STRATEGIES.values():
        if partitioner(key, old_count) == old_partition:
            return partitioner(key, count)
    raise _NotReplayableError("are from a topic with an unknown partitioner and new partitions")
