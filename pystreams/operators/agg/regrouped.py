"""`agg` over a regrouped table.

RECORDS, scope, the source row's key -> timestamp, sequence number, contribution. A change first
retracts that contribution. DATA, scope -> the group's last sequence number.
"""

import struct
from dataclasses import dataclass
from typing import Any

from pystreams.aggregations.compiler import RetractingProgram
from pystreams.operators.agg.members import (
    RECORDS,
    bind_members,
    decode_plain,
    encode_plain,
    get_members_store,
)
from pystreams.operators.base import Forward, Operator, OperatorBinding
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
from pystreams.state.accumulator_rows import KeyValueAccumulators
from pystreams.state.entries import ByteEntries
from pystreams.state.keys import bind_key_encoder
from pystreams.state.layout import escape_key
from pystreams.state.rows import put_row

_HEADER = struct.Struct(">I?")
_ORDER = struct.Struct(">qq")


class RowChangeSerde(BuiltinSerde):
    """A change from `Regroup` as: the length of the row's key, whether it has a new value, that key
    and that value. It decodes to (the key's bytes, the new value)."""

    def __init__(self, row_keys: Serde, inner: Serde) -> None:
        self.row_keys, self.inner = row_keys, inner

    @property
    def format(self) -> str:
        keys, values = (get_format(serde) or "custom" for serde in (self.row_keys, self.inner))
        return f"rows of {keys} and {values}"

    @property
    def state_type(self) -> StateType | None:
        return get_state_type(self.inner)

    def codec(self, topic: str, *, is_key: bool, target: SerdeTarget) -> Codec:
        encode_value, decode_value = bind_codec(self.inner, topic, is_key=is_key, target=target)[:2]
        encode_key = bind_key_encoder(self.row_keys, f"{topic}-rows")

        def encode(change: tuple[Any, Any, Any]) -> bytes:
            _, added, key = change
            raw_key, has_value = encode_key(key), added is not None
            data = encode_value(added) if has_value else b""
            return _HEADER.pack(len(raw_key), has_value) + raw_key + data

        def decode(data: bytes) -> tuple[bytes, Any]:
            key_length, has_value = _HEADER.unpack_from(data)
            end = _HEADER.size + key_length
            return data[_HEADER.size : end], decode_value(data[end:]) if has_value else None

        return Codec(encode, decode)


@dataclass(frozen=True)
class TableAgg(Operator):
    store: str

    emits_updates = True

    def bind(self, binding: OperatorBinding) -> Forward:
        store: KeyValueAccumulators = binding.task.get_store(self.store)
        program: RetractingProgram = store.values.states
        rows: Any = store.rows.entries
        members_store = get_members_store(binding, self.store)
        records, get_members = ByteEntries(members_store, RECORDS), bind_members(members_store)
        forward, send_old_values = binding.forward, binding.send_old_values

        def process(key: Any, change: tuple[bytes, Any], timestamp: int, headers: Headers) -> None:
            row_key, value = change
            raw_key = store.encode_key(key)
            members, row = get_members(escape_key(raw_key)), rows.get(raw_key)
            counts, _, scope = members
            state = program.empty if row is None else row[0]
            previous = records.get(record_key := scope + row_key)
            if value is None and previous is None:  # its value was rejected
                return
            contribution = () if value is None else program.prepare(value)
            data = encode_plain(contribution)
            if program.depends_on_order or not previous or previous[_ORDER.size :] != data:
                if previous:
                    retracted = decode_plain(previous[_ORDER.size :])
                    order: Any = _ORDER.unpack_from(previous)
                    state = program.update(state, retracted, -1, order, members)
                if value is None:
                    records.put(record_key, None)
                else:
                    order = (timestamp, (counts.get(scope) or 0) + 1)
                    counts.put(scope, order[1], 9, 0)
                    records.put(record_key, _ORDER.pack(*order) + data)
                    state = program.update(state, contribution, 1, order, members)
            old = program.get_result(row[0]) if send_old_values and row else None
            timestamp, result = max(timestamp, row[1]) if row else timestamp, None
            if state[1] > 0:
                state = program.complete(state, members)
                put_row(rows, raw_key, state, timestamp, state[0], 0)
                result = program.get_result(state)
            else:
                rows.delete(bytes(raw_key))
                counts.delete(scope)
            forward(key, old, result, timestamp, headers)

        return process
