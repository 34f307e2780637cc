"""Sliding windows.

A record at t has a window that ends at it, [t - size, t], and one that starts just after it,
[t + 1, t + 1 + size], which exists only once it holds a record. Records before `size` share
[0, size] as the first of these.
"""

from bisect import bisect_left
from typing import Any

from pystreams.operators.base import OperatorBinding, Step
from pystreams.operators.copying import copy_value, create_copier
from pystreams.operators.windowing import AddRecord, WindowedAggregate
from pystreams.record import Headers, Windowed
from pystreams.state.btree import ITEM_BYTES, Item
from pystreams.state.keyed_windows import KeyedWindowStore
from pystreams.state.windowed import WindowedStore
from pystreams.windows import SlidingWindows


class SlidingAggregate(WindowedAggregate[SlidingWindows]):
    skips_null_values = True

    def bind_adder(
        self, binding: OperatorBinding, store: WindowedStore, emit: Step | None
    ) -> AddRecord:
        assert isinstance(store, KeyedWindowStore)
        size, grace = self.windows.size, self.windows.grace
        initializer, adder = self.aggregator[:2]
        clock, send_old_values = binding.task.get_clock(self.store), binding.send_old_values
        encode_key, read, write = store.encode_key, store.windows.read, store.windows.write
        to_stored, from_stored = store.values.to_stored, store.values.from_stored
        store_clock, retention = store.clock, store.operator_retention

        def add(key: Any, value: Any, time: int, headers: Headers) -> bool:
            oldest_end = clock.time - grace
            if time + size < oldest_end:
                return False
            raw_key = encode_key(key)
            low, high = (max(time - 2 * size, store_clock.time - retention),), (time + 2,)
            found = read(raw_key, low, high)
            near = found and found[bisect_left(found, low) : bisect_left(found, high)]
            windows = {window[0]: window for window in found}
            plan = (_plan_first_windows if time < size else _plan_windows)(
                near, windows, time, size
            )
            create_copy = create_copier(value) if len(plan) > 1 else lambda: value
            updates, added_bytes, is_counted = [], 0, False
            for start, end, stored, timestamp in plan:
                if end < oldest_end:
                    continue
                aggregate = copy_value(initializer()) if stored is None else from_stored(stored)
                if start <= time:
                    aggregate, is_counted = adder(key, create_copy(), aggregate), True
                    timestamp = time if time > timestamp else timestamp
                if emit:
                    updates.append((start, windows.get(start), aggregate, timestamp))
                if start not in windows:
                    store_clock.observe(start)
                    store.add_timer((start, end, raw_key))
                # Even an aggregate of None is kept: later windows are derived from this one.
                stored = to_stored(aggregate)
                windows[start] = (start, end, stored, timestamp)
                added_bytes += ITEM_BYTES + len(stored) if type(stored) is bytes else ITEM_BYTES
            write(raw_key, found, tuple(sorted(windows.values())), added_bytes)
            for start, previous, aggregate, timestamp in updates:
                old = from_stored(previous[2]) if previous and send_old_values else None
                assert emit is not None
                emit(
                    Windowed(copy_value(key), start, start + size),
                    old,
                    aggregate,
                    timestamp,
                    headers,
                )
            return is_counted

        return add


def _plan_windows(
    found: tuple[Item, ...], by_start: dict[int, Item], time: int, size: int
) -> list[Item]:
    """Return the windows to write for a record, in order, each as it is without that record."""
    own_start = time - size
    if not found:
        return [(own_start, time, None, time)]
    first = bisect_left(found, (own_start,))
    containing = found[first : bisect_left(found, (time + 1,))]
    plan = [*reversed(containing)]
    own = by_start.get(own_start)
    if own and own[3] >= time:  # a record of the same time has made all of these windows
        return plan
    predecessor = found[first - 1] if first else own
    if predecessor and (start := predecessor[3] + 1) >= own_start and start not in by_start:
        plan.append((start, start + size, None, time))
    if own is None:
        carried = predecessor[2] if predecessor and predecessor[3] >= own_start else None
        plan.append((own_start, time, carried, time))
    return plan + _plan_successor(containing, by_start, time, size)


def _plan_first_windows(
    found: tuple[Item, ...], by_start: dict[int, Item], time: int, size: int
) -> list[Item]:
    containing = found[: bisect_left(found, (time + 1,))]
    plan = [window for window in containing if window[0] > 0]
    plan += _plan_successor(containing, by_start, time, size)
    first = by_start.get(0, (0, size, None, time))
    if (start := first[3] + 1) <= time and start not in by_start:
        plan.append((start, start + size, None, time))
    return [*plan, first]


def _plan_successor(
    containing: tuple[Item, ...], by_start: dict[int, Item], time: int, size: int
) -> list[Item]:
    if containing and containing[-1][3] > time and time + 1 not in by_start:
        return [(time + 1, time + 1 + size, *containing[-1][2:])]
    return []
