"""Session windows."""

from bisect import bisect_left
from typing import Any

from pystreams.durations import END_OF_TIME
from pystreams.operators.base import OperatorBinding, Step
from pystreams.operators.copying import copy_value
from pystreams.operators.windowing import AddRecord, WindowedAggregate
from pystreams.record import Headers, Windowed
from pystreams.state.btree import ITEM_BYTES
from pystreams.state.keyed_windows import KeyedWindowStore
from pystreams.state.windowed import WindowedStore
from pystreams.windows import SessionWindows

# Open sessions lie more than a gap apart, so a record joins two at most. Format 1 could leave a
# third, exactly one gap from its neighbour.
_MAX_MERGED_SESSIONS = 4
_END = (END_OF_TIME,)


class SessionAggregate(WindowedAggregate[SessionWindows]):
    def bind_adder(
        self, binding: OperatorBinding, store: WindowedStore, emit: Step | None
    ) -> AddRecord:
        assert isinstance(store, KeyedWindowStore)
        gap, retention = self.windows.gap, self.windows.retention
        initializer, adder, _, merger = self.aggregator
        assert merger is not None
        clock, send_old_values = binding.task.get_clock(self.store), binding.send_old_values
        encode_key, read, write = store.encode_key, store.windows.read, store.windows.write
        to_stored, from_stored = store.values.to_stored, store.values.from_stored
        store_clock, add_timer = store.clock, store.add_timer

        def add(key: Any, value: Any, timestamp: int, headers: Headers) -> bool:
            raw_key, oldest_open = encode_key(key), clock.time - retention
            # A store may keep closed sessions for queries; they stay as they are.
            low = (timestamp - gap if timestamp - gap > oldest_open else oldest_open,)
            sessions = read(raw_key, low, _END, _MAX_MERGED_SESSIONS)
            first = last = bisect_left(sessions, low) if sessions else 0
            start = end = timestamp
            while last < len(sessions) and (session := sessions[last])[1] <= timestamp + gap:
                start = session[1] if session[1] < start else start
                end = session[0] if session[0] > end else end
                last += 1
            if end < oldest_open:
                return False
            merged, aggregate, old = sessions[first:last], copy_value(initializer()), None
            for _, _, stored, _ in merged:
                aggregate = merger(key, aggregate, from_stored(stored))
            aggregate = adder(key, value, aggregate)
            stored = to_stored(aggregate)
            new = () if stored is None else ((end, start, stored, end),)
            size = ITEM_BYTES + len(stored) if type(stored) is bytes else ITEM_BYTES
            write(raw_key, sessions, sessions[:first] + new + sessions[last:], size)
            if end > store_clock.seen:
                store_clock.observe(end)
            if len(merged) != 1 or merged[0][1] != start:  # else its timer will be moved
                add_timer((end, start, raw_key))
            if emit is None:
                return True
            for old_end, old_start, stored, _ in merged:
                old = from_stored(stored) if send_old_values else None
                if start < end:
                    emit(Windowed(copy_value(key), old_start, old_end), old, None, old_end, [])
            emit(Windowed(key, start, end), None if start < end else old, aggregate, end, [])
            return True

        return add
