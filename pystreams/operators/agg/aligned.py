"""`agg` over tumbling, hopping and calendar windows."""

from collections.abc import Callable, Sequence
from typing import Any

from pystreams.aggregations.compiler import AppendingProgram
from pystreams.durations import END_OF_TIME
from pystreams.operators.agg.members import (
    COUNT_FORMAT,
    SEGMENT_DATA,
    SEGMENTS,
    get_members_store,
    schedule_deletion,
)
from pystreams.operators.agg.rows import bind_state_update
from pystreams.operators.base import OperatorBinding, Step
from pystreams.operators.copying import IMMUTABLE, copy_value
from pystreams.operators.windowing import AddRecord, WindowedAggregate
from pystreams.record import Headers, Windowed
from pystreams.state.accumulator_rows import AlignedAccumulators
from pystreams.state.entries import Entries
from pystreams.state.keys import get_spelling
from pystreams.state.panes import PANE_HEADER_BYTES, PaneStore
from pystreams.state.rows import ROW_HEADER_BYTES
from pystreams.state.segments import Segments
from pystreams.state.time_index import TimeIndex
from pystreams.state.undo import UndoableValue
from pystreams.state.windowed import WindowedStore
from pystreams.windows import AlignedWindows

# Timestamps [low, high) are written to one target until the clock reaches the third time. The
# target is None if all of their windows have closed.
type _Route = tuple[int, int, int, Any]

_new_tuple = tuple.__new__  # skips the named tuple's constructor, which is a Python function


class AlignedAgg(WindowedAggregate[AlignedWindows]):
    skips_null_values = True

    def bind_final_forward(self, binding: OperatorBinding) -> Step:
        forward = binding.forward
        get_result = binding.task.get_store(self.store).values.from_stored

        def emit_final(key: Any, old: Any, stored: Any, timestamp: int, headers: Headers) -> None:
            forward(key, None, get_result(stored), timestamp, headers)

        return emit_final

    def bind_adder(
        self, binding: OperatorBinding, store: WindowedStore, emit: Step | None
    ) -> AddRecord:
        assert isinstance(store, AlignedAccumulators)
        if isinstance(store, PaneStore):
            return self._bind_pane_adder(binding, store)
        clock, encode_key = binding.task.get_clock(self.store), store.encode_key
        update_state = bind_state_update(store, emit, binding.send_old_values)
        get_end, open_members = self.windows.get_end, self._bind_members(binding, store)

        def open_windows(starts: Sequence[int]) -> list[tuple[int, int, Any, Any]]:
            return [
                (start, end := get_end(start), store.open_window(start).entries, open_members(end))
                for start in starts
            ]

        route, find_route = self._bind_router(binding, open_windows)

        def add(key: Any, value: Any, timestamp: int, headers: Headers) -> bool:
            low, high, close_time, windows = route.value
            if not (low <= timestamp < high and clock.time < close_time):
                windows = find_route(timestamp)
            if windows is None:
                return False
            raw_key = encode_key(key)
            for start, end, rows, members in windows:
                window = emit and _new_tuple(
                    Windowed, (key if type(key) in IMMUTABLE else copy_value(key), start, end)
                )
                update_state(key, value, timestamp, headers, rows, members, raw_key, window)
            return True

        return add

    def _bind_pane_adder(self, binding: OperatorBinding, store: PaneStore) -> AddRecord:
        clock, encode_key = binding.task.get_clock(self.store), store.encode_key
        program: AppendingProgram = store.values.states
        add_to_state, empty, get_types = program.add, program.empty, program.get_types

        def open_pane(starts: Sequence[int]) -> tuple[int, Any, Any]:
            first, last = starts[0], starts[-1]
            return first, store.open_pane(first, last).entries, store.bind_pane_reader(first, last)

        route, find_route = self._bind_router(binding, open_pane)

        def add(key: Any, value: Any, timestamp: int, headers: Headers) -> bool:
            low, high, close_time, target = route.value
            if not (low <= timestamp < high and clock.time < close_time):
                target = find_route(timestamp)
            if target is None:
                return False
            first_start, rows, read_overlapping_states = target
            raw_key = encode_key(key)
            row = rows.get(raw_key)
            old, latest, size = empty, timestamp, ROW_HEADER_BYTES + PANE_HEADER_BYTES
            others: tuple[Any, ...] = ()
            for pane in row[0] if row else ():
                if pane[0] != first_start:
                    others += (pane,)
                    size += pane[2][0] + PANE_HEADER_BYTES
                else:
                    old, latest = pane[2], pane[1] if pane[1] > timestamp else timestamp
            state = add_to_state(old, value, timestamp, None, b"")
            if get_types and ((types := get_types(state)) != get_types(old)):
                # A merge that raised when a window closes would reject the whole window.
                for other in read_overlapping_states(raw_key):
                    if other is not old and get_types(other) != types:
                        program.merge(other, state)
            panes: tuple[Any, ...] = ((first_start, latest, state),)
            if others:  # in order of arrival, which decides ties
                panes = tuple(sorted(others + panes))
            spelling = b""
            if type(raw_key) is not bytes:
                raw_key, spelling = bytes(raw_key), get_spelling(raw_key)
            growth = state[0] - old[0] if state[0] > old[0] else 0
            rows.put(raw_key, (panes, 0, spelling), size + state[0] + len(spelling), growth)
            return True

        return add

    def _bind_router(
        self, binding: OperatorBinding, open_target: Callable[[Sequence[int]], Any]
    ) -> tuple[UndoableValue[_Route], Callable[[int], Any]]:
        """Return the last record's route, which the next mostly shares, and a function that routes
        a timestamp anew. `open_target` takes the starts of its open windows."""
        windows, clock = self.windows, binding.task.get_clock(self.store)
        route = UndoableValue[_Route](binding.task.undo, (0, 0, 0, None))

        def find_route(timestamp: int) -> Any:
            low, high, starts = windows.find_pane(timestamp, clock.time - windows.grace)
            close_time = windows.get_end(starts[0]) + windows.grace if starts else END_OF_TIME
            route.set((low, high, close_time, open_target(starts) if starts else None))
            return route.value[3]

        return route, find_route

    def _bind_members(
        self, binding: OperatorBinding, store: AlignedAccumulators
    ) -> Callable[[int], Entries[int] | None]:
        """Return a function from a window's end to its members. They last until it closes."""
        if not store.values.states.uses_members:
            return lambda end: None
        task, members = binding.task, get_members_store(binding, self.store)
        clock, grace = task.get_clock(self.store), self.windows.grace
        segments = Segments[Entries[int]](
            TimeIndex(members, task.undo, SEGMENTS),
            task.undo,
            lambda end, is_new: members.open_entries(
                SEGMENT_DATA + end, COUNT_FORMAT, is_empty=is_new
            ),
            lambda entries: (entries,),
        )
        delete_closed = schedule_deletion(task, lambda: segments.expire(clock.time - grace + 1))

        def open_members(end: int) -> Entries[int]:
            if end not in segments.open:
                task.defer(delete_closed, holds_time=False)
            return segments.open_for_writing(end)

        return open_members
