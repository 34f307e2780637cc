"""Joins of two tables on their key."""

from dataclasses import dataclass
from typing import Any

from pystreams.operators.base import OUT_OF_ORDER, Operator, OperatorBinding, Update
from pystreams.operators.copying import copy_value
from pystreams.operators.value_getters import Joiner, ValueGetter
from pystreams.record import Headers
from pystreams.serdes import Serde
from pystreams.state.keys import bind_key_encoder
from pystreams.state.typed import LATEST


@dataclass(frozen=True)
class TableJoinSide(Operator):
    """Takes one side's updates. `joiner` gets this side's value first."""

    other: ValueGetter
    key_serde: Serde
    joiner: Joiner
    needs_this: bool
    needs_other: bool
    # The results, where both sides derive from one table and can lose a row at the same moment.
    results: ValueGetter | None = None

    emits_updates = True

    def bind(self, binding: OperatorBinding) -> Update:
        lookup, joiner, forward = self.other.bind(binding.task), self.joiner, binding.forward
        results = self.results and self.results.bind(binding.task)
        encode_key = bind_key_encoder(self.key_serde, binding.name)
        binding.add_store_reads(self.other.stores)
        needs_this, needs_other, send_old_values = (
            self.needs_this,
            self.needs_other,
            binding.send_old_values,
        )

        def join_rows(this: Any, other: Any) -> Any:
            if this is None and (needs_this or other is None):
                return None
            return joiner(this, copy_value(other) if send_old_values else other)

        def process(key: Any, old: Any, new: Any, timestamp: int, headers: Headers) -> None:
            if old is OUT_OF_ORDER:
                return
            raw_key = encode_key(key)
            row = lookup(raw_key, LATEST, key)
            if row is None and (needs_other or (old is None and new is None)):
                if results and results(raw_key, LATEST, key):
                    forward(key, None, None, timestamp, headers)
                return
            other, other_time = row or (None, timestamp)
            result = join_rows(new, other)
            before = join_rows(old, other) if send_old_values else None
            forward(key, before, result, max(timestamp, other_time), headers)

        return process
