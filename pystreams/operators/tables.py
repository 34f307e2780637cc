"""Making, deriving and leaving tables."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from pystreams.operators.base import OUT_OF_ORDER, Forward, Operator, OperatorBinding, Step, Update
from pystreams.operators.copying import copy_value
from pystreams.record import Headers, Windowed
from pystreams.state.windowed import WindowedStore


@dataclass(frozen=True)
class ToTable(Operator):
    """Store each record as its key's row, and pass the change on."""

    store: str

    emits_updates = True
    keeps_keys = True

    def bind(self, binding: OperatorBinding) -> Forward:
        store = binding.task.get_store(self.store)
        if isinstance(store, WindowedStore):
            return _bind_window_writer(binding, store)
        encode_key, to_stored = store.encode_key, binding.bind_value_encoder(store)
        get_row, put_stored = store.get_row, store.rows.put_stored
        forward, send_old_values = binding.forward, binding.send_old_values
        output = binding.encoded_output
        binding.add_store_reads([self.store] if send_old_values else [])

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            if key is None:
                return
            raw_key = encode_key(key)
            old = get_row(raw_key) if send_old_values else None
            output.stored = stored = to_stored(value)
            is_latest = put_stored(raw_key, stored, timestamp)
            if is_latest is not None:
                old_value = (old and old[0]) if is_latest else OUT_OF_ORDER
                forward(key, old_value, value, timestamp, headers)

        return process


def _bind_window_writer(binding: OperatorBinding, store: WindowedStore) -> Forward:
    def process(key: Windowed, value: Any, timestamp: int, headers: Headers) -> None:
        raw_key = store.encode_key(key.key)
        old = store.get_window(raw_key, key.start, key.end) if binding.send_old_values else None
        store.put_window(raw_key, key.start, key.end, store.values.to_stored(value), timestamp)
        binding.forward(key, old and old[0], value, timestamp, headers)

    return process


@dataclass(frozen=True)
class Materialized(Operator):
    """A table operator whose results are kept in a store, which then supplies the old values."""

    operator: Operator
    store: str

    emits_updates = True

    @property
    def result_store(self) -> str:
        return self.store

    def bind(self, binding: OperatorBinding) -> Step:
        write = ToTable(self.store).bind(replace(binding, encoded_input=None))

        def store_result(key: Any, old: Any, new: Any, timestamp: int, headers: Headers) -> None:
            write(key, new, timestamp, headers)

        return self.operator.bind(replace(binding, forward=store_result, send_old_values=False))


@dataclass(frozen=True)
class DeriveTable(Operator):
    """A filter or a mapping of values. `derive` returns None to delete the row."""

    derive: Callable[[Any, Any], Any]
    drops_redundant_tombstones: bool = False

    emits_updates = True
    is_pure = keeps_keys = True

    def bind(self, binding: OperatorBinding) -> Update:
        derive, forward, drops = self.derive, binding.forward, self.drops_redundant_tombstones
        derives_old = binding.send_old_values or drops

        def process(key: Any, old: Any, new: Any, timestamp: int, headers: Headers) -> None:
            if new is not None:
                new = derive(copy_value(key), new)
            if old is not None and old is not OUT_OF_ORDER:
                old = derive(copy_value(key), old) if derives_old else None
            if not (drops and old is None and new is None):
                forward(key, old, new, timestamp, headers)

        return process


class MergeTables(Operator):
    """Where the sides of a join, or the inputs of a cogroup, come together."""

    emits_updates = True
    keeps_keys = True

    def bind(self, binding: OperatorBinding) -> Step:
        return binding.forward


class ToStream(Operator):
    reads_old = False
    is_pure = keeps_keys = True

    @property
    def keeps_value_bytes(self) -> bool:
        return True

    def bind(self, binding: OperatorBinding) -> Update:
        forward = binding.forward

        def process(key: Any, old: Any, new: Any, timestamp: int, headers: Headers) -> None:
            forward(key, new, timestamp, headers)

        return process
