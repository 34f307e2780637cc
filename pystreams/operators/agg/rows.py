"""`agg` over all time, and the update of one row, which aligned windows share."""

from dataclasses import dataclass
from typing import Any

from pystreams.aggregations.compiler import AppendingProgram
from pystreams.operators.agg.members import get_members_store, open_counts
from pystreams.operators.base import Forward, Operator, OperatorBinding, Step
from pystreams.read_fields import Fields
from pystreams.record import Headers, Windowed
from pystreams.serdes.primitives import String
from pystreams.state.accumulator_rows import (
    AccumulatorSerde,
    AccumulatorStore,
    KeyValueAccumulators,
)
from pystreams.state.layout import escape_key
from pystreams.state.rows import ROW_HEADER_BYTES, put_row
from pystreams.state.spec import StoreSpecs


def bind_state_update(
    store: AccumulatorStore,
    emit: Step | None,
    send_old_values: bool,
    table_rows: Any = None,
    table_members: Any = None,
) -> Step:
    """Return a function that adds a record to its key's state in `table_rows`, and emits the row.

    For a window it also takes that window's entries, the encoded key and the key to emit.
    """
    program: AppendingProgram = store.values.states
    add, get_result, empty = program.add, program.get_result, program.empty
    encode_key, text_type = store.encode_key, str if type(store.spec.keys) is String else None

    def update_state(
        key: Any,
        value: Any,
        timestamp: int,
        headers: Headers,
        rows: Any = table_rows,
        members: Any = table_members,
        raw_key: bytes | None = None,
        window: Windowed | None = None,
    ) -> None:
        if raw_key is None:
            if key is None or value is None:
                return
            raw_key = key.encode() if type(key) is text_type else encode_key(key)
        row = rows.get(raw_key)
        old = empty if row is None else row[0]
        state = add(old, value, timestamp, members, members and escape_key(raw_key))
        if row is not None and row[1] > timestamp:
            timestamp = row[1]
        size = state[0]
        growth = size - old[0] if size > old[0] else 0
        if type(raw_key) is bytes:
            rows.put(raw_key, (state, timestamp, b""), size + ROW_HEADER_BYTES, growth)
        else:
            put_row(rows, raw_key, state, timestamp, size, growth)
        if emit:
            old_result = get_result(old) if send_old_values and row else None
            emit(window or key, old_result, get_result(state), timestamp, headers)

    return update_state


@dataclass(frozen=True)
class StreamAgg(Operator):
    store: str

    emits_updates = True
    keeps_keys = True

    def find_read_fields(self, stores: StoreSpecs) -> Fields:
        states = stores[self.store].values
        assert isinstance(states, AccumulatorSerde)
        return states.find_read_fields()

    def bind(self, binding: OperatorBinding) -> Forward:
        store: KeyValueAccumulators = binding.task.get_store(self.store)
        binding.add_store_reads([self.store])
        members = None
        if store.values.states.uses_members:
            members = open_counts(get_members_store(binding, self.store))
        return bind_state_update(
            store, binding.forward, binding.send_old_values, store.rows.entries, members
        )
