"""`state dump` and `state load`: a store's rows, decoded."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import msgspec

from pystreams.durations import NO_TIME
from pystreams.errors import ConfigError, TopologyError
from pystreams.record import Windowed
from pystreams.runtime.changes import store_entries
from pystreams.runtime.changes.placement import detect_partitioner, list_key_groups
from pystreams.runtime.changes.session import Change, ChangeSession
from pystreams.runtime.offset_metadata import get_clock_key
from pystreams.runtime.restoration.migrations import format1, key_groups
from pystreams.runtime.restoration.migrations.fenced_writer import Positions
from pystreams.runtime.restoration.migrations.key_groups import Locate
from pystreams.runtime.restoration.migrations.rewrite import Rewrite
from pystreams.runtime.restoration.migrations.store_converter import StoreConverter
from pystreams.serdes.base import get_codec
from pystreams.state.accumulator_rows import AccumulatorSerde
from pystreams.state.layout import INDEX, METADATA, scan
from pystreams.state.spec import StoreSpec
from pystreams.state.values import ValueCodec
from pystreams.topology.layout import TaskId
from pystreams.topology.plan import Plan
from pystreams.topology.timing import store_clock


class StoreRow(NamedTuple):
    key: Any  # a `Windowed` in a window or session store
    value: Any  # None deletes the row
    timestamp: int | None
    partition: int | None  # only if it is not the partition of the key


def find_row_store(plan: Plan, name: str) -> StoreSpec:
    """Raise `ConfigError` unless the store has a changelog, and rows that can be decoded."""
    stores = plan.graph.stores
    names = [s for s in plan.logged_stores if stores[s].kind not in ("join", "buffer")]
    if name in names:
        return stores[name]
    problem = f"the application has no store {name!r}"
    if name in plan.graph.global_stores:
        problem = f"store {name!r} is global: its rows are in its source topic"
    elif name in stores:
        problem = f"store {name!r} holds {stores[name].purpose}, which are not rows"
    raise ConfigError(f"{problem}. Its stores with rows: {', '.join(names) or 'none'}")


def dump_store(session: ChangeSession, spec: StoreSpec) -> Iterator[StoreRow]:
    """Yield the rows of one partition after the other. A versioned store has one per version."""
    worker, topic = session.worker, session.worker.layout.changelogs[spec.name]
    decode_key = get_codec(spec.keys, topic, is_key=True, target="store").decode
    locate, rewrite = _bind_locator(session, spec), Rewrite(worker, session.scratch)
    for changelog in session.list_partitions(topic):
        backend = session.scratch.get_backend("old", spec, changelog.partition)
        for _ in rewrite.load_changelog(changelog, backend):
            pass
        store = store_entries.open_store(worker, spec, backend)
        for entry in store_entries.read_entries(store, backend):
            if spec.ttl and entry.written_at + spec.ttl <= worker.wall_clock():
                continue
            key = decode_key(entry.key)
            if isinstance(entry, format1.Window):
                key = Windowed(key, entry.start, entry.end)
            try:
                is_placed_by_key = locate(entry.key) == changelog.partition
            except TypeError, ValueError, AttributeError:  # its input cannot have such a key
                is_placed_by_key = False
            partition = None if is_placed_by_key else changelog.partition
            yield StoreRow(key, store.values.from_stored(entry.value), entry.timestamp, partition)


class StoreLoader(StoreConverter):
    """Pass the results of `convert_row` to `plan`. Rows replace those with equal keys."""

    def __init__(self, session: ChangeSession, spec: StoreSpec, *, replaces_all: bool) -> None:
        if isinstance(spec.values, AccumulatorSerde):
            raise TopologyError(
                f"store {spec.name!r} belongs to agg(), whose results lack its accumulators' "
                "state, so it cannot be loaded"
            )
        super().__init__(session.worker, spec, session.scratch, None, None)
        self._session, self._replaces_all = session, replaces_all
        self._locate_key = _bind_locator(session, spec)
        self._encode_key = get_codec(spec.keys, self._topic, is_key=True, target="store").encode
        self._values = ValueCodec(spec.values, self._topic)
        self._max_times: dict[int, int] = {}  # by partition
        self._row_count = 0

    def convert_row(self, row: StoreRow) -> tuple[int, Any]:
        """Return an argument for `plan`. Raise `ValueError` if the row does not fit the store."""
        spec, count = self._spec, self._worker.layout.partitions[self._topic]
        window = row.key if spec.kind in ("window", "session") else None
        if row.key is None:
            raise ValueError("the row has no key: name its field with --key-field")
        key = self._encode_key(window.key if window else row.key)
        partition = self._locate_key(key) if row.partition is None else row.partition
        if not 0 <= partition < count:
            raise ValueError(f"the store has partitions 0 to {count - 1}, not {partition}")
        value: Any = self._values.to_stored(row.value)
        entry: format1.Row | format1.Window
        if window:
            check_window(spec, window.start, window.end)
            time = window.end if spec.kind == "session" else max(window.start, 0)
            timestamp = time if row.timestamp is None else row.timestamp
            entry = format1.Window(key, value, timestamp, window.start, window.end, False)
        else:
            time = self._now if row.timestamp is None else row.timestamp
            entry = format1.Row(key, value, time, self._now)
        self._max_times[partition] = max(self._max_times.get(partition, NO_TIME), time)
        self._row_count += 1
        return partition, entry

    def plan(self, entries: Iterable[tuple[int, Any]]) -> Change:
        session, spec = self._session, self._spec
        rewrite = Rewrite(self._worker, self._scratch)
        roles = ["old"] if self._replaces_all else ["old", "new"]
        for changelog in session.list_partitions(self._topic):
            backends = (self._scratch.get_backend(r, spec, changelog.partition) for r in roles)
            for _ in rewrite.load_changelog(changelog, *backends):
                pass
        if self._replaces_all and spec.retention is not None:
            self._keep_metadata()
        for _ in self.write_entries(session.track_progress("reading rows", entries)):
            pass
        verb = "replace all rows of" if self._replaces_all else "write to"
        changelogs = rewrite.list_changelogs(spec.name)
        return Change(
            [f"{verb} store {spec.name}: {self._row_count:,} rows"],
            chain.from_iterable(rewrite.diff_partition(spec, each) for each in changelogs),
            self._raise_store_clocks(),
        )

    @property
    def _has_fixed_order(self) -> bool:
        return True  # a window that has closed stays closed

    def _claim_key(self, partition: int, key: bytes, scope: bytes = b"") -> None:
        """A later row replaces an earlier one."""

    def _keep_metadata(self) -> None:
        for _, number in self._session.list_partitions(self._topic):
            old, new = (self._scratch.get_backend(r, self._spec, number) for r in ("old", "new"))
            new.write(dict(scan(old, METADATA, INDEX)), None)

    def _raise_store_clocks(self) -> Positions:
        """A store takes its clock's `seen` for the time of its newest entry."""
        worker, positions = self._worker, {}
        if self._spec.retention is None:
            return {}
        key, starts = get_clock_key(store_clock(self._spec.name)), self._session.fetch_positions()
        (sub_topology,) = (sub for sub in worker.plan.partitioned if self._spec.name in sub.stores)
        for number, max_time in self._max_times.items():
            for partition in worker.layout.get_inputs(TaskId(sub_topology.number, number)):
                if (start := starts.get(partition)) and start.is_committed:
                    seen, time = start.metadata.clocks.get(key, (NO_TIME, NO_TIME))
                    clocks = start.metadata.clocks | {key: (max(seen, max_time), time)}
                    metadata = msgspec.structs.replace(
                        start.metadata, clocks=clocks, has_merged_clocks=True
                    )
                    positions[partition] = start.offset, metadata
        return positions


def check_window(spec: StoreSpec, start: Any, end: Any) -> None:
    """Raise `ValueError` unless the store can have a window with these bounds."""
    is_valid = type(start) is int and type(end) is int and start <= end
    # The first calendar or offset window can start before the epoch.
    is_valid = is_valid and (end > 0 if spec.shifted_windows else start >= 0)
    if is_valid and (shifted := spec.shifted_windows):
        is_valid = shifted.get_first_end(start) == end and shifted.get_start(end) == start
    elif is_valid and spec.kind == "window":
        is_valid = end - start == spec.size and start % (spec.advance or 1) == 0
    if not is_valid:
        raise ValueError(
            f"store {spec.name!r} holds {spec.purpose}, and has no window from {start!r} to {end!r}"
        )


def _bind_locator(session: ChangeSession, spec: StoreSpec) -> Locate:
    (group,) = (group for group in list_key_groups(session) if spec.name in group.stores)
    return key_groups.bind_spec_locator(session.worker, detect_partitioner(session, group), spec)
