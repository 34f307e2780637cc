"""Store entries in order of the time at which they fall due: prefix, time, name -> value."""

from pystreams.durations import END_OF_TIME
from pystreams.state.entries import BYTES_FORMAT, EntryStore
from pystreams.state.layout import INDEX, PAGE_SIZE, Entry, pack_time, unpack_time
from pystreams.state.timer_queue import Timer, TimerFormat, TimerQueue
from pystreams.state.undo import UndoLog


class TimeIndex:
    def __init__(self, store: EntryStore, undo_log: UndoLog, prefix: bytes = INDEX) -> None:
        self.entries = store.open_entries(prefix, BYTES_FORMAT)
        self._store, self._undo_log = store, undo_log
        self._format = TimerFormat(prefix, _to_key, _from_entries)
        self._queues: list[TimerQueue] = []

    def open_queue(self, start: bytes = b"") -> TimerQueue:
        """Return a queue of (time, name) from the key `start` on. Call it before any `add`."""
        self._queues.append(TimerQueue(self._store, self._undo_log, self._format, start))
        return self._queues[-1]

    def add(self, time: int, name: bytes, value: bytes = b"") -> None:
        self.entries.put(pack_time(time) + name, value, len(value), 0)
        for queue in self._queues:
            queue.push((time, name))

    def has(self, time: int, name: bytes) -> bool:
        return self.entries.get(pack_time(time) + name) is not None

    def remove(self, time: int, name: bytes) -> bytes | None:
        """Return the entry's value, or None if there was none."""
        key = pack_time(time) + name
        if (value := self.entries.get(key)) is not None:
            self.entries.delete(key)
        return value

    def skip_removed(self, queue: TimerQueue) -> None:
        """Pop the leading timers whose entries are gone."""
        while queue.next_time < END_OF_TIME and not self.has(*queue.peek()):
            queue.pop()

    def take_due(
        self, queue: TimerQueue, until: int, limit: int = PAGE_SIZE
    ) -> list[tuple[int, bytes, bytes]]:
        """Remove and return up to `limit` (time, name, value) whose time is at most `until`."""
        due = []
        while queue.next_time <= until and limit:
            time, name = queue.pop()
            if (value := self.remove(time, name)) is not None:
                due.append((time, name, value))
                limit -= 1
        return due


def _to_key(timer: Timer) -> bytes:
    key: bytes = pack_time(timer[0]) + timer[1]
    return key


def _from_entries(entries: list[Entry]) -> list[Timer]:
    return [(unpack_time(key)[0], key[8:]) for key, _ in entries]
