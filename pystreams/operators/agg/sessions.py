"""`agg` over session windows.

Each session's distinct values form a set, whose id is the timestamp of the record that created it.
The id is the header of the session's state. RECORDS, scope -> the session's end.
"""

import copy
from dataclasses import replace
from typing import Any

from pystreams.aggregations.compiler import TAG_BYTES, AppendingProgram
from pystreams.operators.agg.members import (
    COUNT_FORMAT,
    RECORDS,
    get_members_store,
    open_counts,
    schedule_deletion,
)
from pystreams.operators.aggregates import Aggregator
from pystreams.operators.base import OperatorBinding, Step
from pystreams.operators.sessions import SessionAggregate
from pystreams.operators.windowing import AddRecord
from pystreams.record import Headers
from pystreams.state.accumulator_rows import KeyedAccumulators, State
from pystreams.state.layout import PAGE_SIZE, escape_key, get_prefix_end, pack_time, scan
from pystreams.state.time_index import TimeIndex
from pystreams.state.windowed import WindowedStore


class SessionAgg(SessionAggregate):
    skips_null_values = True

    def bind_adder(
        self, binding: OperatorBinding, store: WindowedStore, emit: Step | None
    ) -> AddRecord:
        assert isinstance(store, KeyedAccumulators)
        program: AppendingProgram = store.values.states
        add_to_state, get_result, empty = program.add, program.get_result, program.empty
        sets = _SessionSets(binding, self, store) if program.uses_members else None

        def add_record(key: Any, record: tuple[Any, int], state: State | None) -> State:
            value, timestamp = record
            if sets is None:
                return add_to_state(state or empty, value, timestamp, None, b"")
            state = state or (empty[0], timestamp, *empty[2:])
            scope = sets.extend(key, state[1], timestamp)
            return add_to_state(state, value, timestamp, sets.members, scope)

        def merge(key: Any, earlier: State | None, later: State) -> State:
            if earlier is None:
                return later
            merged = program.merge(earlier, later)
            return sets.merge(key, earlier, later, merged) if sets else merged

        def emit_results(key: Any, old: Any, new: Any, timestamp: int, headers: Headers) -> None:
            assert emit is not None
            emit(key, old and get_result(old), new and get_result(new), timestamp, headers)

        operator = replace(self, aggregator=Aggregator(lambda: None, add_record, None, merge))
        add_to_session = SessionAggregate.bind_adder(
            operator, binding, _create_state_view(store), emit and emit_results
        )
        return lambda key, value, timestamp, headers: add_to_session(
            key, (value, timestamp), timestamp, headers
        )


def _create_state_view(store: KeyedAccumulators) -> KeyedAccumulators:
    """Return the same store, with states for values in place of results."""
    view, states = copy.copy(store), store.values.states
    view.values = values = copy.copy(store.values)
    values.to_stored = values.encode = values.encode_object = states.encode
    values.from_stored = values.decode = states.decode
    return view


class _SessionSets:
    def __init__(
        self, binding: OperatorBinding, operator: SessionAgg, store: KeyedAccumulators
    ) -> None:
        task, members_store = binding.task, get_members_store(binding, operator.store)
        self.members = open_counts(members_store)
        self._ends = members_store.open_entries(RECORDS, COUNT_FORMAT)
        self._index = TimeIndex(members_store, task.undo)
        self._queue = self._index.open_queue()
        self._clock, self._retention = task.get_clock(operator.store), operator.windows.retention
        self._encode_key = store.encode_key
        self._delete_closed = schedule_deletion(task, self._delete_page)
        accumulators = store.values.states.accumulators
        self._slots = [int.from_bytes(each.tag) for each in accumulators if each.uses_members]

    def extend(self, key: Any, set_id: int, timestamp: int) -> bytes:
        """Keep the set until `timestamp` can no longer be in an open session. Return its scope."""
        scope = self._get_scope(key, set_id)
        end = self._ends.get(scope)
        if end is None:
            self._index.add(timestamp, scope)
        if end is None or timestamp > end:
            self._ends.put(scope, timestamp, 9, 0)
        if self._queue.next_time < self._clock.time - self._retention:
            self._delete_closed()
        return scope

    def merge(self, key: Any, earlier: State, later: State, merged: State) -> State:
        """Move the smaller set into the larger, and correct the counts in `merged`."""
        smaller, larger = sorted((earlier, later), key=self._count_members)
        source, target = self._get_scope(key, smaller[1]), self._get_scope(key, larger[1])
        corrected = [merged[0], larger[1], *merged[2:]]
        for member, _ in scan(self.members, source, get_prefix_end(source)):
            self.members.delete(member)
            suffix = member[len(source) :]
            if self.members.get(target + suffix) is None:
                self.members.put(target + suffix, 1, 1, 0)
            else:
                corrected[int.from_bytes(suffix[:TAG_BYTES])] -= 1
        ends = (self._ends.get(source) or 0, self._ends.get(target) or 0)
        self._ends.put(target, max(ends), 9, 0)
        self._ends.delete(source)
        return tuple(corrected)

    def _count_members(self, state: State) -> int:
        return sum(state[slot] for slot in self._slots)

    def _get_scope(self, key: Any, set_id: int) -> bytes:
        scope: bytes = escape_key(self._encode_key(key)) + pack_time(set_id)
        return scope

    def _delete_page(self) -> bool:
        until, budget = self._clock.time - self._retention - 1, PAGE_SIZE
        while budget > 0 and (due := self._index.take_due(self._queue, until, 1)):
            scope, budget = due[0][1], budget - 1
            if (end := self._ends.get(scope)) is None:
                continue
            if end <= until:
                page = self.members.read_page(scope, get_prefix_end(scope), False, 256)
                for member, _ in page:
                    self.members.delete(member)
                budget -= len(page)
                if len(page) < 256:
                    self._ends.delete(scope)
                    continue
            self._index.add(end, scope)
        return budget <= 0
