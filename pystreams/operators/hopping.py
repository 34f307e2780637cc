"""Tumbling, hopping and calendar windows."""

from dataclasses import dataclass
from typing import Any

from pystreams.durations import END_OF_TIME
from pystreams.operators.aggregates import bind_row_update
from pystreams.operators.base import OperatorBinding, Step
from pystreams.operators.copying import copy_value, create_copier
from pystreams.operators.read_only_functions import is_read_only
from pystreams.operators.windowing import AddRecord, WindowedAggregate
from pystreams.record import Headers, Windowed
from pystreams.state.aligned_windows import AlignedWindowStore
from pystreams.state.rows import Rows
from pystreams.state.undo import UndoableValue
from pystreams.state.windowed import WindowedStore
from pystreams.windows import AlignedWindows


@dataclass(frozen=True, slots=True)
class _Pane:
    """Timestamps [low, high) that lie in the same open windows, until the first of them closes."""

    low: int
    high: int
    first_close_time: int
    windows: list[tuple[int, int, Rows]]  # each with its start and end


class HoppingAggregate(WindowedAggregate[AlignedWindows]):
    def bind_adder(
        self, binding: OperatorBinding, store: WindowedStore, emit: Step | None
    ) -> AddRecord:
        assert isinstance(store, AlignedWindowStore)
        size, advance, grace = self.windows.size, self.windows.advance, self.windows.grace
        clock, encode_key = binding.task.get_clock(self.store), store.encode_key
        update_row = bind_row_update(self.aggregator, store, None, emit, binding)
        # An emitted aggregate may hold a part of the value, which the next step may mutate.
        needs_copies = advance < size and not (is_read_only(self.aggregator.adder) and not emit)
        # Consecutive records mostly share their windows.
        current = UndoableValue(binding.task.undo, _Pane(0, 0, 0, []))

        def open_pane(timestamp: int) -> _Pane:
            low, high, starts = self.windows.find_pane(timestamp, clock.time - grace)
            opened = [(s, self.windows.get_end(s), store.open_window(s)) for s in starts]
            return _Pane(low, high, opened[0][1] + grace if opened else END_OF_TIME, opened)

        def add(key: Any, value: Any, timestamp: int, headers: Headers) -> bool:
            pane = current.value
            if not (pane.low <= timestamp < pane.high and clock.time < pane.first_close_time):
                current.set(pane := open_pane(timestamp))
            windows = pane.windows
            if not windows:
                return False
            raw_key = encode_key(key)
            create_copy = create_copier(value) if needs_copies else None
            for start, end, rows in windows:
                own_value = create_copy() if create_copy else value
                window = emit and Windowed(copy_value(key), start, end)
                update_row(key, own_value, timestamp, headers, rows, raw_key, window)
            return True

        return add
