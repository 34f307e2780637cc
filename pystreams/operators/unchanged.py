"""Drops a table's updates that leave their row as it was."""

from typing import Any

from pystreams.operators.base import Operator, OperatorBinding, Update
from pystreams.record import Headers


class SuppressUnchanged(Operator):
    emits_updates = True

    def bind(self, binding: OperatorBinding) -> Update:
        forward, sends_old = binding.forward, binding.send_old_values

        def process(key: Any, old: Any, new: Any, timestamp: int, headers: Headers) -> None:
            # A tombstone always passes: after a ttl, the row that it deletes is no longer known.
            if new is None or type(new) is not type(old) or new != old:
                forward(key, old if sends_old else None, new, timestamp, headers)

        return process
