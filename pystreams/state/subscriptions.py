"""Which left rows of a foreign-key join refer to each right row, and answers yet to be sent.

An address is a left row's partition and key. A right key's tree has items (canonical address,
address as spelled or b""). A pending notification is an index entry: sequence number -> itself.
"""

from collections.abc import Iterator

import msgspec

from pystreams.durations import END_OF_TIME
from pystreams.record import Headers
from pystreams.state.btree import SortedItems
from pystreams.state.entries import ByteEntries, EntryStore
from pystreams.state.layout import get_successor, pack_time, scan, unpack_time
from pystreams.state.undo import UndoableValue, UndoLog

# No key of format 1, which starts with an escaped right key, has these prefixes.
_SUBSCRIPTIONS, _NOTIFICATIONS = b"\x00s", b"\x00n"
_ABOVE_ADDRESSES = (b"\xff",)


class Notification(msgspec.Struct, array_like=True):
    """A right row's update, on its way to the subscribers from `next_address` on."""

    right_key: bytes
    next_address: bytes
    timestamp: int
    headers: Headers
    answer: bytes


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Notification).decode


class Subscriptions:
    def __init__(self, store: EntryStore) -> None:
        self._trees = SortedItems(store, _SUBSCRIPTIONS, sort_key_length=1)
        self.roots = self._trees.roots  # by right key

    def add(self, right_key: bytes, address: bytes, spelled_address: bytes) -> None:
        item = (address, b"" if spelled_address == address else spelled_address)
        self._trees.replace(right_key, (address,), (get_successor(address),), (item,))

    def remove(self, right_key: bytes, address: bytes) -> None:
        self._trees.replace(right_key, (address,), (get_successor(address),), ())

    def find(self, right_key: bytes, first: bytes, limit: int) -> tuple[list[bytes], bytes | None]:
        """Return up to `limit` spelled addresses from `first` on, and the next address if any."""
        items = self._trees.find(right_key, (first,), _ABOVE_ADDRESSES, limit + 1)
        addresses = [spelling or address for address, spelling in items[:limit]]
        return addresses, items[limit][0] if len(items) > limit else None

    def scan_all(self) -> Iterator[tuple[bytes, bytes]]:
        """Yield the right key and the spelled address of each subscription."""
        for right_key, _ in scan(self._trees.roots, b"", None):
            for address, spelling in self._trees.find(right_key, (), _ABOVE_ADDRESSES):
                yield right_key, spelling or address


def scan_notifications(store: EntryStore) -> Iterator[Notification]:
    return (_decode(data) for _, data in scan(ByteEntries(store, _NOTIFICATIONS), b"", None))


class NotificationQueue:
    """First in, first out."""

    def __init__(self, store: EntryStore, undo_log: UndoLog) -> None:
        self._entries = entries = ByteEntries(store, _NOTIFICATIONS)
        numbers = [
            unpack_time(key)[0] for key, _ in entries.read_page(b"", None, False, END_OF_TIME)
        ]
        self._numbers = UndoableValue(
            undo_log, range(numbers[0], numbers[-1] + 1) if numbers else range(0)
        )

    def __bool__(self) -> bool:
        return bool(self._numbers.value)

    def append(self, notification: Notification) -> None:
        numbers = self._numbers.value
        self._entries.put(pack_time(numbers.stop), _encode(notification))
        self._numbers.set(range(numbers.start, numbers.stop + 1))

    def peek(self) -> Notification:
        return _decode(self._entries.get(pack_time(self._numbers.value.start)) or b"")

    def replace_first(self, notification: Notification | None) -> None:
        numbers = self._numbers.value
        self._entries.put(pack_time(numbers.start), _encode(notification) if notification else None)
        if notification is None:
            self._numbers.set(numbers[1:])
