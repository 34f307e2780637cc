"""A value and its timestamp under one key.

A row is 8 bytes of timestamp, then the value. If the timestamp's top bit is set, 4 bytes of length
and the key's spelling come between them.
"""

import struct
from collections.abc import Iterable
from typing import Any, Protocol

from pystreams.state.entries import Entries, EntryFormat
from pystreams.state.keys import get_spelling
from pystreams.state.layout import pack_time, unpack_time
from pystreams.state.values import MAX_NUMBER_BYTES, StoredValue, ValueCodec

# Value, timestamp, and the key's spelling or b"".
type StoredRow = tuple[StoredValue, int, bytes]

_SPELLED_HEADER = struct.Struct(">QI")
ROW_HEADER_BYTES = _SPELLED_HEADER.size
_IS_SPELLED = 1 << 63
_ROW_OVERHEAD = 96


class RowStore(Protocol):
    def get_stored(self, key: bytes, /) -> StoredRow | None: ...

    def put_stored(self, key: bytes, value: StoredValue | None, timestamp: int, /) -> bool | None:
        """Return whether it is now the key's latest row, or None if it is too old to keep."""


class Rows:
    def __init__(self, entries: Entries[StoredRow]) -> None:
        self.entries = entries
        self.get_stored = entries.get

    def put_stored(self, key: bytes, value: StoredValue | None, timestamp: int) -> bool:
        if value is None:
            self.entries.delete(bytes(key))
            return True
        growth = len(value) if type(value) is bytes else 0
        if type(key) is bytes:
            self.entries.put(key, (value, timestamp, b""), 8 + (growth or MAX_NUMBER_BYTES), growth)
        else:
            put_row(self.entries, key, value, timestamp, growth or MAX_NUMBER_BYTES, growth)
        return True


def put_row(
    entries: Entries[Any], key: bytes, value: Any, timestamp: int, value_size: int, growth: int
) -> None:
    """Put a row with its key's spelling. `value_size` bounds the encoded value."""
    spelling = get_spelling(key)
    size = ROW_HEADER_BYTES + len(spelling) + value_size
    entries.put(bytes(key), (value, timestamp, spelling), size, growth)


def create_row_format(values: ValueCodec) -> EntryFormat[StoredRow]:
    encode_object = values.encode_object

    def encode(row: StoredRow) -> bytes:
        value, timestamp, spelling = row
        data = value if type(value) is bytes else encode_object(value)
        if spelling:
            return _SPELLED_HEADER.pack(timestamp | _IS_SPELLED, len(spelling)) + spelling + data
        return pack_time(timestamp) + data

    return EntryFormat(encode, decode_row, estimate_row_bytes)


def estimate_row_bytes(rows: Iterable[StoredRow]) -> int:
    return sum(
        [
            _ROW_OVERHEAD + len(spelling) + (len(value) if type(value) is bytes else 0)
            for value, _, spelling in rows
        ]
    )


def decode_row(data: bytes) -> StoredRow:
    (timestamp,) = unpack_time(data)
    if timestamp < _IS_SPELLED:
        return data[8:], timestamp, b""
    end = _SPELLED_HEADER.size + _SPELLED_HEADER.unpack_from(data)[1]
    return data[end:], timestamp - _IS_SPELLED, data[_SPELLED_HEADER.size : end]
