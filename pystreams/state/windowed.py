"""What stores with a value per key and window share.

Each window has a time by which it expires: its start, or a session's end. It is invisible once the
store's clock is `retention` past that.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from pystreams.durations import END_OF_TIME
from pystreams.record import Windowed
from pystreams.state.entries import EntryStore
from pystreams.state.layout import CURSOR, EMITTED, pack_time, unpack_time
from pystreams.state.spec import StoreSpec
from pystreams.state.timer_queue import TimerQueue
from pystreams.state.typed import Row, StoreContext, TypedStore, check_timestamp
from pystreams.state.undo import call_atomically
from pystreams.state.values import StoredValue

# The key's bytes as spelled, start, end, value and timestamp.
type StoredWindow = tuple[bytes, int, int, StoredValue, int]


class WindowedStore(TypedStore, ABC):
    def __init__(self, spec: StoreSpec, store: EntryStore, context: StoreContext) -> None:
        super().__init__(spec, store, context)
        self.size = spec.size or 0
        self._close_queue: TimerQueue | None = None

    def get(self, window: Windowed) -> Any:
        row = self.get_window(self._encode_user_key(window.key), window.start, window.end)
        return None if row is None else row[0]

    def put(self, window: Windowed, value: Any) -> None:
        """A value of None deletes the window."""
        raw_key, stored = self._encode_user_key(window.key), self.values.to_stored(value)
        start, end, context = window.start, window.end, self._context
        check_timestamp(start, "window.start")
        check_timestamp(end, "window.end")
        timestamp = context.record_time()
        call_atomically(context.undo, self.put_window, raw_key, start, end, stored, timestamp)

    def delete(self, window: Windowed) -> None:
        self.put(window, None)

    def fetch(
        self, key: Any, start: int = 0, end: int = END_OF_TIME, *, reverse: bool = False
    ) -> Iterator[tuple[Windowed, Any]]:
        """A key's windows that start in [start, end], or its sessions that overlap that span."""
        for _, first, last, value, _ in self.scan_key(
            self._encode_user_key(key), start, end, reverse
        ):
            yield Windowed(key, first, last), self.values.from_stored(value)

    def all(self, *, reverse: bool = False) -> Iterator[tuple[Windowed, Any]]:
        """Every window, in order of time and then key."""
        for _, (key, start, end, value, _) in self.scan_by_time(b"", None, reverse):
            yield Windowed(self.decode_key(key), start, end), self.values.from_stored(value)

    def get_scan_bounds(self, start: int, end: int) -> tuple[bytes, bytes]:
        """Return the `low` and `high` of `scan_by_time` for the windows that start, or sessions
        that end, in [start, end]."""
        return pack_time(start), pack_time(end + 1)

    def open_close_queue(self) -> TimerQueue:
        """Start to track the windows that `take_closed` has yet to return."""
        if self._close_queue is None:
            self._close_queue = self._create_close_queue()
        return self._close_queue

    def rewind_close_queue(self) -> None:
        """End the use of `take_closed`. After a restart, it returns every stored window again."""
        self.metadata.put(CURSOR, None)

    def set_emitted(self, raw_key: bytes, start: int, end: int, is_emitted: bool) -> None:
        """For a window that comes from another partition, which may have emitted it as final."""
        self.metadata.put(_get_emitted_key(raw_key, start, end), b"" if is_emitted else None)
        if is_emitted:
            latest_end = max(self.metadata.get(EMITTED) or b"", pack_time(end))
            self.metadata.put(EMITTED, latest_end)

    def is_marked_emitted(self, spelling: bytes, start: int, end: int) -> bool:
        if self.metadata.get(EMITTED) is None:
            return False
        raw_key = self.encode_key(self.decode_key(spelling))
        return self.metadata.get(_get_emitted_key(raw_key, start, end)) is not None

    def take_final(self, until: int) -> tuple[list[StoredWindow], bool]:
        """As `take_closed`, without the windows that `set_emitted` has marked."""
        closed, has_more = self.take_closed(until)
        if not (closed and (latest_end := self.metadata.get(EMITTED))):
            return closed, has_more
        (limit,) = unpack_time(latest_end)
        return [w for w in closed if w[2] > limit or not self._take_mark(*w[:3])], has_more

    def _take_mark(self, spelling: bytes, start: int, end: int) -> bool:
        key = _get_emitted_key(self.encode_key(self.decode_key(spelling)), start, end)
        if is_marked := self.metadata.get(key) is not None:
            self.metadata.put(key, None)
        return is_marked

    @property
    def _oldest_visible(self) -> int:
        return max(self.clock.time - self.retention + 1, 0)

    @abstractmethod
    def get_window(self, raw_key: bytes, start: int, end: int) -> Row | None: ...

    @abstractmethod
    def put_window(
        self, raw_key: bytes, start: int, end: int, value: StoredValue | None, timestamp: int
    ) -> None: ...

    @abstractmethod
    def scan_key(
        self, raw_key: bytes, low: int, high: int, reverse: bool
    ) -> Iterator[StoredWindow]:
        """As `fetch`, without decoding."""

    @abstractmethod
    def scan_by_time(
        self, low: bytes, high: bytes | None, reverse: bool
    ) -> Iterator[tuple[bytes, StoredWindow]]:
        """Yield each window with its sort key, which starts with its time, in [low, high)."""

    @abstractmethod
    def take_closed(self, until: int) -> tuple[list[StoredWindow], bool]:
        """Return a page of the windows whose time is at most `until`, each once ever, and whether
        more may be left."""

    @abstractmethod
    def _create_close_queue(self) -> TimerQueue: ...


def _get_emitted_key(raw_key: bytes, start: int, end: int) -> bytes:
    # A calendar or offset window can start before the epoch. Its end then identifies it.
    return EMITTED + pack_time(max(start, 0)) + pack_time(end) + raw_key
