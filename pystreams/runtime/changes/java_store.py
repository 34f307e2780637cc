"""Converts the changelog of one Java store.

A record's value is the bare value, and its timestamp the row's. Its key is the store's key,
followed for a window by its start and a sequence number, and for a session by its end and start.
"""

import struct
from collections.abc import Iterator, Mapping
from typing import Any

from pystreams.durations import NO_TIME
from pystreams.errors import AccessError, UnavailableError, UpgradeError
from pystreams.operators.windowing import WindowedAggregate
from pystreams.record import TopicPartition
from pystreams.runtime.changes.java_application import JavaApplication
from pystreams.runtime.changes.session import ChangeSession
from pystreams.runtime.changes.store_rows import check_window
from pystreams.runtime.restoration.migrations import format1
from pystreams.runtime.restoration.migrations.key_groups import Locate
from pystreams.runtime.restoration.migrations.redo_log import batch_records
from pystreams.runtime.restoration.migrations.store_converter import StoreConverter
from pystreams.runtime.topics.meta_topic import scan_partition
from pystreams.serdes import Long
from pystreams.serdes.base import get_codec
from pystreams.state.backend import Backend
from pystreams.state.layout import pack_time, scan, unpack_time
from pystreams.state.spec import StoreSpec
from pystreams.state.values import ValueCodec

_WINDOW_SUFFIX, _SESSION_SUFFIX = struct.Struct(">qi"), struct.Struct(">qq")
_MAX_SHOWN_BYTES = 100


def load_latest_records(
    session: ChangeSession, partition: TopicPartition, end: int, backend: Backend
) -> None:
    """Keep each key's last record below `end`, as its timestamp and then its value."""
    transport = session.worker.transport
    start = transport.run(transport.list_offsets([partition], "start"))[partition]
    records = session.track_progress(
        f"reading {partition.topic}", scan_partition(transport, partition, start, end)
    )
    for batch in batch_records(
        (partition, r.timestamp, r.key, r.value, []) for r in records if r.offset < end
    ):
        changes = {
            key: None if value is None else pack_time(max(timestamp, 0)) + value
            for _, timestamp, key, value, _ in batch
            if key is not None
        }
        backend.write(changes, None)


class JavaStoreConverter(StoreConverter):
    """Its attributes are by Java's partition, except `predecessors`."""

    def __init__(
        self,
        session: ChangeSession,
        java: JavaApplication,
        spec: StoreSpec,
        java_name: str,
        topic: str,
        locate: Locate | None,
    ) -> None:
        """`topic` is the Java store's changelog, or the source topic of a table."""
        super().__init__(session.worker, spec, session.scratch, locate, None)
        self._session, self._java = session, java
        self._java_name, self._java_topic = java_name, topic
        is_count = spec.purpose.startswith(("a count", "a group-count")) and not spec.value_serde
        self._java_values = Long() if is_count else spec.values
        self._decode_key = get_codec(spec.keys, topic, is_key=True).decode
        self._decode_value = get_codec(self._java_values, topic, is_key=False).decode
        self._encode_key = get_codec(spec.keys, self._topic, is_key=True, target="store").encode
        self._values = ValueCodec(spec.values, self._topic)
        operators = (
            node.operator for node in session.worker.plan.order if spec.name in node.stores
        )
        self._aggregate = next((o for o in operators if isinstance(o, WindowedAggregate)), None)
        self.max_timestamps: dict[int, int] = {}
        self.max_window_times: dict[int, int] = {}  # of starts, or of sessions' ends
        self.predecessors: dict[
            int, set[int]
        ] = {}  # Java's partitions, by the one that has their keys
        self.entry_count = 0

    def convert(self, end_offsets: Mapping[TopicPartition, int]) -> None:
        """Raise `UpgradeError` for an entry that the store cannot take."""
        for partition, end in end_offsets.items():
            backend = self._scratch.get_backend("java", self._spec, partition.partition)
            load_latest_records(self._session, partition, end, backend)
            timestamps = (unpack_time(data)[0] for _, data in scan(backend, b"", None))
            self.max_timestamps[partition.partition] = max(timestamps, default=NO_TIME)
            for _ in self.write_entries(self._read_entries(partition, backend)):
                self._session.report_progress(
                    f"converting {self._spec.name}", self.entry_count, None
                )

    @property
    def _has_fixed_order(self) -> bool:
        return False

    def _build_conflict_error(self, one: bytes, other: bytes) -> UpgradeError:
        return UpgradeError(
            f"topic {self._java_topic!r} has separate entries for {one[:_MAX_SHOWN_BYTES]!r} and "
            f"{other[:_MAX_SHOWN_BYTES]!r}, which are equal keys here, and {self._spec.purpose} "
            "cannot be merged"
        )

    def _read_entries(
        self, partition: TopicPartition, backend: Backend
    ) -> Iterator[tuple[int, Any]]:
        number = partition.partition
        emitted_until = self._get_emitted_until(number)
        for key, data in scan(backend, b"", None):
            try:
                entry = self._convert_entry(number, key, data, emitted_until)
            except AccessError, UnavailableError:
                raise
            except Exception as error:
                raise UpgradeError(
                    f"store {self._spec.name!r} cannot take the entry {key[:_MAX_SHOWN_BYTES]!r} "
                    f"of {partition} ({error}). It is read with the key serde {self._spec.keys!r} "
                    f"and the value serde {self._java_values!r}: these, and its windows, must "
                    "match the Java store's"
                ) from error
            target = self._locate(entry.key) if self._locate else number
            self.predecessors.setdefault(target, set()).add(number)
            self.entry_count += 1
            yield target, entry

    def _convert_entry(
        self, number: int, key: bytes, data: bytes, emitted_until: int
    ) -> format1.Row | format1.Window:
        spec, (timestamp,) = self._spec, unpack_time(data)
        value: Any = self._values.to_stored(self._decode_value(data[8:]))
        if spec.kind == "key_value":
            return format1.Row(self._convert_key(key), value, timestamp, self._now)
        if spec.kind == "session":
            key, (end, start) = key[:-16], _SESSION_SUFFIX.unpack(key[-16:])
            time = timestamp = end
        else:
            key, (start, sequence_number) = key[:-12], _WINDOW_SUFFIX.unpack(key[-12:])
            if sequence_number:
                raise ValueError("the Java store keeps duplicates, as that of a join does")
            time, end = start, start + (spec.size or 0)
        check_window(spec, start, end)
        self.max_window_times[number] = max(self.max_window_times.get(number, NO_TIME), time)
        is_emitted = end <= emitted_until
        return format1.Window(self._convert_key(key), value, timestamp, start, end, is_emitted)

    def _convert_key(self, key: bytes) -> bytes:
        return self._encode_key(self._decode_key(key))

    def _get_emitted_until(self, number: int) -> int:
        """Return the end of the last window whose final result Java has emitted."""
        if self._aggregate is None or not self._aggregate.final_only:
            return NO_TIME
        commits = (each for p, each in self._java.commits.items() if p.partition == number)
        close_times = [
            c.emitted_until[n] for c in commits if (n := self._java_name) in c.emitted_until
        ]
        if close_times:  # Java emits them on a timer, so some closed windows may be left
            return max(close_times) - (self._spec.kind == "session")
        closes_after: int = self._aggregate.windows.closes_after
        return self.max_timestamps[number] - closes_after
