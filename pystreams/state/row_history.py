"""The values that rows had before recent updates, for readers that lag behind their table.

A key's tree has items (order time of the update, the value before it or None).
"""

from collections.abc import Iterator
from typing import Any

from pystreams.durations import END_OF_TIME
from pystreams.state.btree import SortedItems
from pystreams.state.entries import EntryStore
from pystreams.state.layout import scan
from pystreams.state.values import StoredValue

_END = (END_OF_TIME + 1,)


class RowHistory:
    def __init__(self, store: EntryStore, prefix: bytes = b"") -> None:
        self._trees = SortedItems(store, prefix, sort_key_length=1)

    def add(self, key: bytes, time: int, old: StoredValue | None) -> int | None:
        """Record an update, and return its time, raised to that of the key's previous update.
        Return None for the insert of a key without history, to which no earlier answer applies."""
        last = self._trees.find_last(key, _END)
        if last is None:
            if old is None:
                return None
        elif last[0] >= time:
            previous_time: int = last[0]
            return previous_time
        self.put(key, time, old)
        return time

    def scan_all(self) -> Iterator[tuple[bytes, int, StoredValue | None]]:
        """Yield the arguments of `put` for each update."""
        for key, _ in scan(self._trees.roots, b"", None):
            yield from ((key, time, old) for time, old in self._trees.find(key, (), _END))

    def put(self, key: bytes, time: int, old: StoredValue | None) -> None:
        self._trees.replace(key, (time,), (time + 1,), ((time, old),))

    def find_next(self, key: bytes, time: int) -> tuple[int, Any] | None:
        """Return the first update after `time`, whose value was current then."""
        return next(iter(self._trees.find(key, (time + 1,), _END, 1)), None)

    def advance(self, key: bytes, time: int = END_OF_TIME) -> tuple[int, Any] | None:
        """Remove the updates up to `time`. Return the next one, whose value was current then."""
        first = self._trees.find(key, (), _END, 1)
        if first and first[0][0] <= time:
            self._trees.replace(key, (), (time + 1,), ())
            first = self._trees.find(key, (), _END, 1)
        return first[0] if first else None
