"""The files of each input topic, and the order in which their records enter the app."""

import heapq
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from operator import attrgetter, itemgetter

from pystreams.cli.exits import CommandError, Exit
from pystreams.cli.files.reader import FileRecord, RecordReader
from pystreams.cli.offline.spool import PartitionSpool
from pystreams.durations import MILLISECOND
from pystreams.operators.processor import RunProcessor
from pystreams.record import Record
from pystreams.runtime.intervals import read_system_clock
from pystreams.runtime.task.record_batch import convert_to_millis
from pystreams.serdes.base import get_codec
from pystreams.topology.plan import Plan
from pystreams.topology.timing import Timing

# A record that is further ahead of the one before it is decoded, to check that it is valid.
_OUTLIER_GAP_MS = 1000

# Event time for ordering, line number, topic, and the record with its timestamp set.
type InputEntry = tuple[int, int, InputTopic, FileRecord]


class InputTopic:
    """One topic's files. Their lines are numbered consecutively, and become the offsets."""

    def __init__(
        self, plan: Plan, name: str, readers: list[RecordReader], max_timestamp_ahead: timedelta
    ) -> None:
        self.name, self.readers = name, readers
        self._max_ahead_ms = max_timestamp_ahead // MILLISECOND
        nodes = [n for n, s in plan.sources.items() if not s.internal and s.reads(name)]
        self.source = plan.sources[nodes[0]]
        self.spool: PartitionSpool | None = None
        self.keeps_partitions = False
        self.is_also_output = any(not s.internal and s.topic == name for s in plan.sinks.values())
        self.is_global = any(plan.sources[node].is_global for node in nodes)
        self.has_timestamps = bool(self.source.timestamp_extractor) or any(
            reader.has_timestamps for reader in readers
        )
        timing = Timing(plan)

        def is_upstream_of(sources: set[str]) -> bool:
            return any(node == s or node in plan.upstream[s] for s in sources for node in nodes)

        self.is_table = is_upstream_of(timing.table_sources)
        self.is_aggregated = is_upstream_of(timing.change_tables)
        descendants = [descendant for node in nodes for descendant in plan.list_descendants(node)]
        # A re-keyed stream passes a repartition topic before any table or join.
        self._needs_keys = self.is_global or any(
            set(node.stores) - plan.graph.global_stores.keys()
            for node in descendants
            if node.operator.emits_updates
            or (plan.children[node.name] and not isinstance(node.operator, RunProcessor))
        )
        self._base_line_numbers: list[int] = []  # of the line before each file's first

    def check_keys(self) -> None:
        for reader in self.readers:
            if self._needs_keys and not (reader.has_keys or reader.is_empty):
                raise CommandError(
                    Exit.USAGE,
                    f"the app uses the keys of topic {self.name!r}, and {reader.input_file.label} "
                    f"has none: name their field with --key-field {self.name}=NAME, "
                    f"or for key-tab-value lines, give --format {self.name}=console",
                )

    def load_spool(self, directory: str, start_time: int) -> PartitionSpool:
        self.spool = PartitionSpool(self.name, directory)
        is_pipe = any(reader.input_file.is_pipe for reader in self.readers)
        self.spool.load(self._read_files(None), is_pipe=is_pipe, start_time=start_time)
        return self.spool

    def format_location(self, line_number: int) -> str | None:
        index = bisect_left(self._base_line_numbers, line_number) - 1
        if index < 0:
            return None
        input_file = self.readers[index].input_file
        return input_file.format_location(line_number - self._base_line_numbers[index])

    def read_entries(
        self, default_timestamp: int, on_idle: Callable[[], None], *, is_merged: bool = False
    ) -> Iterator[InputEntry]:
        """`is_merged`: the caller orders the entries by their event time."""
        if self.spool is None:
            for reader in self.readers:
                reader.input_file.on_idle = on_idle
            records = self._read_files(read_system_clock if default_timestamp else None)
            yield from self._create_entries(records, default_timestamp, is_merged)
            return
        partitions = self.spool.read_partitions()
        is_merged |= len(partitions) > 1
        streams = [self._create_entries(each, default_timestamp, is_merged) for each in partitions]
        yield from heapq.merge(*streams, key=itemgetter(0, 1))
        remainder = self.spool.read_remainder(on_idle)
        yield from self._create_entries(remainder, default_timestamp, is_merged)

    def _read_files(self, get_arrival_time: Callable[[], int] | None) -> Iterator[FileRecord]:
        line_number = 0
        for reader in self.readers:
            base = line_number
            self._base_line_numbers.append(base)
            for record in reader:
                record.line_number = line_number = base + record.line_number
                if get_arrival_time and record.timestamp is None and reader.input_file.is_pipe:
                    record.timestamp = get_arrival_time()
                yield record

    def _create_entries(
        self, records: Iterable[FileRecord], default_timestamp: int, is_merged: bool
    ) -> Iterator[InputEntry]:
        extract = self._create_extractor() if is_merged else None
        has_extractor = self.source.timestamp_extractor is not None
        event_time = max_time = 0
        for record in records:
            if record.timestamp is None:
                record.timestamp = default_timestamp
            time: int | None = record.timestamp
            if extract and (has_extractor or record.timestamp > event_time + _OUTLIER_GAP_MS):
                time = extract(record)
            if time is not None and time > max_time:
                max_time = read_system_clock() + self._max_ahead_ms
            # The timestamp of a bad record must not delay the records after it.
            if time is not None and time <= max_time:
                event_time = time
            yield event_time, record.line_number, self, record

    def _create_extractor(self) -> Callable[[FileRecord], int | None]:
        """The function returns a record's event time, or None if the source will reject it."""
        source, topic = self.source, self.name
        extractor = source.timestamp_extractor or attrgetter("timestamp")
        decode_key = get_codec(source.key_serde, topic, is_key=True).decode
        decode_value = get_codec(source.value_serde, topic, is_key=False).decode

        def extract(record: FileRecord) -> int | None:
            try:
                key = None if record.key is None else decode_key(record.key)
                value = None if record.value is None else decode_value(record.value)
                decoded = Record(key, value, record.timestamp or 0, [*record.headers], topic)
                return convert_to_millis(extractor(decoded))
            except Exception:  # it is raised again in the app, which applies its error policy
                return None

        return extract


def read_in_stages(
    inputs: list[InputTopic], start_time: int, on_idle: Callable[[], None]
) -> Iterator[Iterator[InputEntry]]:
    """Each stage must be fully processed before the next: global tables, tables without
    timestamps, all inputs with timestamps in event-time order, and then the other streams."""
    timed = [each for each in inputs if each.has_timestamps and not each.is_global]
    others = [each for each in inputs if each not in timed]
    others.sort(key=lambda each: (not each.is_global, not each.is_table, not each.is_aggregated))
    for each in others:
        if each.is_global or each.is_table:
            # Rows without a timestamp must precede every record that has one.
            yield each.read_entries(0 if timed else start_time, on_idle)
    timed.sort(key=lambda each: (not each.is_table, not each.is_aggregated))
    streams = [each.read_entries(start_time, on_idle, is_merged=len(timed) > 1) for each in timed]
    yield streams[0] if len(streams) == 1 else heapq.merge(*streams, key=itemgetter(0))
    for each in others:
        if not (each.is_global or each.is_table):
            yield each.read_entries(start_time, on_idle)
