"""Aggregators, and the aggregate over all time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from pystreams.operators.base import Forward, Operator, OperatorBinding, Step
from pystreams.operators.copying import IMMUTABLE, copy_value
from pystreams.read_fields import Fields, find_read_fields
from pystreams.record import Headers, Windowed
from pystreams.serdes.base import (
    BuiltinSerde,
    Codec,
    Serde,
    SerdeTarget,
)
from pystreams.serdes.primitives import SCALAR_SERDES, String
from pystreams.state.key_value import KeyedStore
from pystreams.state.rows import RowStore
from pystreams.state.spec import StoreSpecs
from pystreams.state.typed import TypedStore

Adder = Callable[[Any, Any, Any], Any]  # key, value, aggregate


class Aggregator(NamedTuple):
    """The functions of a count, a reduce or an aggregate."""

    initializer: Callable[[], Any]
    adder: Adder
    subtractor: Adder | None = None
    merger: Adder | None = None  # key, one session's aggregate, the next one's

    def for_keys(self, serde: Serde) -> Aggregator:
        """Where keys can be changed in place, the functions get copies."""
        if isinstance(serde, SCALAR_SERDES):
            return self
        return Aggregator(
            self.initializer, _copy_key_for(self.adder), *(f and _copy_key_for(f) for f in self[2:])
        )


def _copy_key_for(function: Any) -> Adder:
    return lambda key, one, other: function(copy_value(key), one, other)


COUNT = Aggregator(
    int,
    lambda key, value, count: count + 1,
    lambda key, value, count: count - 1,
    lambda key, one, other: one + other,
)


def create_reducer(
    reducer: Callable[[Any, Any], Any], subtractor: Callable[[Any, Any], Any] | None = None
) -> Aggregator:
    def add(key: Any, value: Any, aggregate: Any) -> Any:
        return value if aggregate is None else reducer(aggregate, value)

    def subtract(key: Any, value: Any, aggregate: Any) -> Any:
        assert subtractor is not None
        return subtractor(aggregate, value)

    return Aggregator(lambda: None, add, subtract, lambda key, one, other: add(key, other, one))


def bind_row_update(
    aggregator: Aggregator,
    store: TypedStore,
    table_rows: RowStore | None,
    emit: Step | None,
    binding: OperatorBinding,
) -> Step:
    """Return a function that adds a record to its key's row in `table_rows`, and emits the row.

    For a window it also takes that window's rows, the encoded key and the key to emit.
    """
    send_old_values, output = binding.send_old_values, binding.encoded_output
    initializer, adder, values = aggregator.initializer, aggregator.adder, store.values
    decode, to_stored, from_stored = values.decode, values.to_stored, values.from_stored
    encode_key, text_type = store.encode_key, str if type(store.spec.keys) is String else None

    def update_row(
        key: Any,
        value: Any,
        timestamp: int,
        headers: Headers,
        rows: Any = table_rows,
        raw_key: bytes | None = None,
        window: Windowed | None = None,
    ) -> None:
        if raw_key is None:
            if key is None or value is None:
                return
            raw_key = key.encode() if type(key) is text_type else encode_key(key)
        row = rows.get_stored(raw_key)
        if row is None:
            stored, aggregate = None, initializer()
            if type(aggregate) not in IMMUTABLE:
                aggregate = copy_value(aggregate)
        else:
            stored, stored_time, _ = row
            aggregate = decode(stored) if type(stored) is bytes else stored
            if stored_time > timestamp:
                timestamp = stored_time
        aggregate = adder(key, value, aggregate)
        new_stored = to_stored(aggregate)
        if rows.put_stored(raw_key, new_stored, timestamp) is not None and emit:
            output.stored = new_stored
            old = from_stored(stored) if send_old_values else None
            emit(window or key, old, aggregate, timestamp, headers)

    return update_row


@dataclass(frozen=True)
class Aggregate(Operator):
    store: str
    aggregator: Aggregator

    emits_updates = True
    keeps_keys = True

    @property
    def result_store(self) -> str:
        return self.store

    def find_read_fields(self, stores: StoreSpecs) -> Fields:
        return find_read_fields(self.aggregator.adder, 1)

    def bind(self, binding: OperatorBinding) -> Forward:
        store: KeyedStore = binding.task.get_store(self.store)
        binding.add_store_reads([self.store])
        return bind_row_update(self.aggregator, store, store.rows, binding.forward, binding)


class Presence(BuiltinSerde):
    """Sends no bytes for a value, since a count only needs to know that it is not null."""

    format = "presence"

    def codec(self, topic: str, *, is_key: bool, target: SerdeTarget) -> Codec:
        return Codec(lambda value: b"", len)
