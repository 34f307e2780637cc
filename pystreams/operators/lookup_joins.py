"""Joins in which a stream's records look up a table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pystreams.operators.base import Forward, Operator, OperatorBinding
from pystreams.operators.value_getters import Joiner, ValueGetter
from pystreams.record import Headers
from pystreams.serdes import Serde
from pystreams.state.keys import bind_key_encoder
from pystreams.state.typed import LATEST


@dataclass(frozen=True)
class LookupJoin(Operator):
    table: ValueGetter
    key_serde: Serde
    joiner: Joiner
    is_left: bool
    is_detached: bool = False  # see dsl/detached_lookups.py

    keeps_keys = True

    @property
    def keeps_null_keys(self) -> bool:
        return self.is_left

    def bind(self, binding: OperatorBinding) -> Forward:
        lookup, joiner, is_left = self.table.bind(binding.task), self.joiner, self.is_left
        encode_key = bind_key_encoder(self.key_serde, binding.name)
        forward = binding.forward
        binding.add_store_reads(self.table.stores)

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            if value is None:
                return
            row = None if key is None else lookup(encode_key(key), timestamp, key)
            if row is not None:
                forward(key, joiner(value, row[0]), timestamp, headers)
            elif is_left:
                forward(key, joiner(value, None), timestamp, headers)

        return process


@dataclass(frozen=True)
class GlobalJoin(Operator):
    store: str
    table_key: Callable[[Any, Any], Any]
    joiner: Joiner
    is_left: bool

    keeps_keys = True

    @property
    def keeps_null_keys(self) -> bool:
        return self.is_left

    def bind(self, binding: OperatorBinding) -> Forward:
        store = binding.task.get_store(self.store)
        get_row, encode_key, forward = store.get_row, store.encode_key, binding.forward
        table_key, joiner, is_left = self.table_key, self.joiner, self.is_left

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            if value is None:
                return
            lookup_key = table_key(key, value)
            row = None if lookup_key is None else get_row(encode_key(lookup_key), LATEST)
            if row is not None:
                forward(key, joiner(value, row[0]), timestamp, headers)
            elif is_left:
                forward(key, joiner(value, None), timestamp, headers)

        return process
