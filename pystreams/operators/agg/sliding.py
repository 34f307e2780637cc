"""`agg` over sliding windows.

Each key has a log of its records, and one state for a range of it. To compute a window, that range
is moved: records that enter it are added, and those that leave it are retracted. Windows close in
order, so for final results each record enters and leaves once.

    LOG, scope -> items (timestamp, sequence number, contribution)
    RECORDS, scope -> (low, high, state)
    INDEX, a window's start, scope -> the key's spelling

operators/sliding.py says which windows exist.
"""

from collections.abc import Sequence
from typing import Any

from pystreams.aggregations.compiler import RetractingProgram
from pystreams.operators.agg.members import (
    LOG,
    RECORDS,
    bind_members,
    decode_plain,
    encode_plain,
    get_members_store,
)
from pystreams.operators.base import Forward, OperatorBinding, Step
from pystreams.operators.timers import TimerService, keep_windows_closed
from pystreams.operators.windowing import AddRecord, WindowedAggregate
from pystreams.record import Headers, Record, Windowed
from pystreams.state.accumulator_rows import KeyedAccumulators, State
from pystreams.state.btree import Item, SortedItems
from pystreams.state.entries import ByteEntries, EntryStore
from pystreams.state.keys import get_spelling, restore_spelling
from pystreams.state.layout import PAGE_SIZE, escape_key, unescape_key
from pystreams.state.time_index import TimeIndex
from pystreams.state.windowed import WindowedStore
from pystreams.windows import SlidingWindows

# The key's bytes, the window's start, its completed state and its latest timestamp.
type _Window = tuple[bytes, int, State, int]


class _RecordLog:
    """Its keys are scopes."""

    def __init__(self, store: EntryStore, program: RetractingProgram) -> None:
        self.records = SortedItems(store, LOG, sort_key_length=2)
        self._ranges = ByteEntries(store, RECORDS)
        self._program, self._get_members = program, bind_members(store)

    def append(self, key: bytes, timestamp: int, contribution: Sequence[Any]) -> bool:
        """Return True if it is the key's first record with that timestamp."""
        last = self.records.find_last(key, (timestamp + 1,))
        sequence = last[1] + 1 if last and last[0] == timestamp else 0
        item = (timestamp, sequence, encode_plain(contribution))
        self.records.replace(key, item[:2], (timestamp, sequence + 1), (item,))
        if data := self._ranges.get(key):
            low, high, state = decode_plain(data)
            if low <= timestamp < high:
                self._save(key, low, high, self._apply(key, self._program.decode(state), [item], 1))
        return sequence == 0

    def has_record(self, key: bytes, low: int, high: int) -> bool:
        return low < high and bool(self.records.find(key, (low,), (high,), 1))

    def compute_window(self, key: bytes, start: int, size: int) -> _Window | None:
        state = self._move_range(key, start, start + size + 1)
        last = self.records.find_last(key, (start + size + 1,))
        if not state[1] or last is None:
            return None
        return key, start, self._program.complete(state, self._get_members(key)), last[0]

    def delete_before(self, key: bytes, start: int) -> None:
        if data := self._ranges.get(key):
            low, high, _ = decode_plain(data)
            if low < start:
                self._move_range(key, start, max(high, start))
        self.records.replace(key, (), (start,), ())

    def _move_range(self, key: bytes, new_low: int, new_high: int) -> State:
        low, high, state = new_low, new_low, self._program.empty
        if data := self._ranges.get(key):
            low, high, encoded = decode_plain(data)
            state = self._program.decode(encoded)
        for first, last, sign in (
            (low, min(high, new_low), -1),
            (max(low, new_high), high, -1),
            (new_low, min(new_high, low), 1),
            (max(new_low, high), new_high, 1),
        ):
            if first < last and (items := self.records.find(key, (first,), (last,))):
                state = self._apply(key, state, items, sign)
        if data or state[1]:
            self._save(key, new_low, new_high, state)
        return state

    def _apply(self, key: bytes, state: State, items: Sequence[Item], sign: int) -> State:
        update, members = self._program.update, self._get_members(key)
        for timestamp, sequence, data in items:
            state = update(state, decode_plain(data), sign, (timestamp, sequence), members)
        return state

    def _save(self, key: bytes, low: int, high: int, state: State) -> None:
        data = encode_plain((low, high, self._program.encode(state))) if state[1] else None
        self._ranges.put(key, data)


class SlidingAgg(WindowedAggregate[SlidingWindows]):
    def bind(self, binding: OperatorBinding) -> Forward:
        task = binding.task
        store: KeyedAccumulators = task.get_store(self.store)
        clock = task.get_clock(self.store)
        keep_windows_closed(binding, store, self.windows.grace, clock)
        add = self.bind_adder(binding, store, None if self.final_only else binding.forward)

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            if key is None or value is None:
                return
            clock.observe(timestamp)
            if not add(key, value, timestamp, headers):
                task.count_late(binding.name, timestamp, clock.time)
                binding.forward_late(key, value, timestamp, headers)

        return process

    def bind_adder(
        self, binding: OperatorBinding, store: WindowedStore, emit: Step | None
    ) -> AddRecord:
        assert isinstance(store, KeyedAccumulators)
        task, size, grace = binding.task, self.windows.size, self.windows.grace
        program: RetractingProgram = store.values.states
        members_store = get_members_store(binding, self.store)
        log, index = _RecordLog(members_store, program), TimeIndex(members_store, task.undo)
        clock, queue = task.get_clock(self.store), index.open_queue()

        def write_window(window: _Window, headers: Headers) -> None:
            raw_key, start, state, timestamp = window
            end = start + size
            old = store.get_window(raw_key, start, end) if binding.send_old_values else None
            store.put_window(raw_key, start, end, program.encode(state), timestamp)
            key = Windowed(store.decode_key(get_spelling(raw_key) or raw_key), start, end)
            old_result = old[0] if old and emit else None
            binding.forward(key, old_result, program.get_result(state), timestamp, headers)

        def take_closed() -> tuple[list[_Window], bool]:
            closed, due = [], index.take_due(queue, clock.time - grace - size - 1)
            for start, key, spelling in due:
                if emit is None and (window := log.compute_window(key, start, size)):
                    closed.append((restore_spelling(unescape_key(key), spelling), *window[1:]))
                log.delete_before(key, start)
            return closed, len(due) == PAGE_SIZE

        def describe(window: _Window) -> Record[Any, Any]:
            raw_key, start, state, _ = window
            data = program.encode(state)
            return Record(get_spelling(raw_key) or raw_key, store.values.to_bytes(data), start)

        timers = TimerService(binding, take_closed, write_window, describe)

        def find_changed_starts(
            raw_key: bytes, scope: bytes, time: int, first_open: int
        ) -> list[int]:
            starts = set[int]()
            for other, _, _ in log.records.find(scope, (time - size - 1,), (time + size + 1,)):
                starts.update((max(other - size, 0), other + 1))
            changed = sorted(s for s in starts if max(first_open, time - size) <= s <= time)
            is_successor_new = store.get_window(raw_key, time + 1, time + 1 + size) is None
            if is_successor_new and log.has_record(scope, time + 1, time + size + 2):
                changed.append(time + 1)
            return changed

        def add(key: Any, value: Any, time: int, headers: Headers) -> bool:
            raw_key = store.encode_key(key)
            scope, first_open = escape_key(raw_key), clock.time - grace - size
            own_start = max(time - size, 0)
            if own_start < first_open and not (  # another record's window may still take it
                log.has_record(scope, first_open - 1, time)
                or (
                    first_open <= time and log.has_record(scope, first_open + size, time + size + 1)
                )
            ):
                return False
            if log.append(scope, time, program.prepare(value)):
                for start in (own_start, time + 1):
                    if start >= first_open:
                        index.add(start, scope, get_spelling(raw_key))
            for start in find_changed_starts(raw_key, scope, time, first_open) if emit else ():
                if window := log.compute_window(scope, start, size):
                    write_window((raw_key, *window[1:]), headers)
            if queue.next_time < first_open:
                timers.fire(headers)
            return True

        return add
