"""Regrouping a table: its rows' changes, their serde, and the aggregate that applies them."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pystreams.operators.aggregates import Aggregate, Aggregator
from pystreams.operators.base import OUT_OF_ORDER, Operator, OperatorBinding, Update
from pystreams.operators.copying import IMMUTABLE, copy_value
from pystreams.operators.stateless import check_pair
from pystreams.record import Headers
from pystreams.serdes.base import (
    BuiltinSerde,
    Codec,
    Serde,
    SerdeTarget,
    StateType,
    get_format,
    get_state_type,
)
from pystreams.serdes.binding import bind_codec
from pystreams.state.keys import bind_key_encoder


def create_table_aggregate(store: str, aggregator: Aggregator) -> Aggregate:
    """Return an aggregate of the (value to subtract, value to add) pairs that `Regroup` emits."""
    initializer, adder, subtractor, _ = aggregator
    assert subtractor is not None

    def apply_change(key: Any, change: tuple[Any, Any], aggregate: Any) -> Any:
        subtracted, added = change
        if subtracted is not None and aggregate is not None:
            aggregate = subtractor(key, subtracted, aggregate)
        if added is None:
            return aggregate
        return adder(key, added, copy_value(initializer()) if aggregate is None else aggregate)

    return Aggregate(store, Aggregator(lambda: None, apply_change))


@dataclass(frozen=True)
class Regroup(Operator):
    """Turn a row's change into (value to subtract, value to add, row key) under each group."""

    mapper: Callable[[Any, Any], Any]
    key_serde: Serde

    def bind(self, binding: OperatorBinding) -> Update:
        mapper, forward = self.mapper, binding.forward
        encode_key = bind_key_encoder(self.key_serde, binding.name)

        def map_row(key: Any, value: Any) -> tuple[Any, Any]:
            if value is None:
                return None, None
            group, member = check_pair(
                mapper(key if type(key) in IMMUTABLE else copy_value(key), value)
            )
            return (None, None) if group is None or member is None else (group, member)

        def process(key: Any, old: Any, new: Any, timestamp: int, headers: Headers) -> None:
            if old is OUT_OF_ORDER:
                return
            new_group, added = map_row(key, new)
            old_group, subtracted = map_row(key, old)
            if old_group is not None:
                if new_group is not None and encode_key(new_group) == encode_key(old_group):
                    forward(new_group, (subtracted, added, key), timestamp, headers)
                    return
                forward(old_group, (subtracted, None, key), timestamp, headers)
            if new_group is not None:
                forward(new_group, (None, added, key), timestamp, headers)

        return process


class ChangeSerde(BuiltinSerde):
    """(old, new) as both lengths, -1 for None, then both values."""

    _LENGTHS = struct.Struct(">ii")

    def __init__(self, inner: Serde) -> None:
        self.inner = inner

    @property
    def format(self) -> str:
        return f"changes of {get_format(self.inner) or 'custom'}"

    @property
    def state_type(self) -> StateType | None:
        return get_state_type(self.inner)

    def codec(self, topic: str, *, is_key: bool, target: SerdeTarget) -> Codec:
        encode_part, decode_part = bind_codec(self.inner, topic, is_key=is_key, target=target)[:2]
        pack, unpack = self._LENGTHS.pack, self._LENGTHS.unpack_from

        def encode(change: tuple[Any, ...]) -> bytes:
            old, new = change[0], change[1]
            old_data = b"" if old is None else encode_part(old)
            new_data = b"" if new is None else encode_part(new)
            lengths = pack(
                -1 if old is None else len(old_data), -1 if new is None else len(new_data)
            )
            return lengths + old_data + new_data

        def decode(data: bytes) -> tuple[Any, Any]:
            old_length, new_length = unpack(data)
            middle = 8 if old_length < 0 else 8 + old_length
            return (
                None if old_length < 0 else decode_part(data[8:middle]),
                None if new_length < 0 else decode_part(data[middle:]),
            )

        return Codec(encode, decode)
