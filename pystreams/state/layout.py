"""Parts of store keys, and range scans. Byte order equals the order of the encoded values."""

import struct
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Protocol

type Entry = tuple[bytes, bytes]

# Key prefixes, for stores that hold more than rows.
METADATA = b"\x00"
INDEX = b"\x01"
DATA = b"\x02"
TREES = b"\x03"
# Keys under METADATA.
CURSOR = b"cursor"
EMITTED = b"emitted"
EXPIRED = b"expired"
GRACE = b"grace"
FINAL_FROM = b"final"

_TIME = struct.Struct(">Q")
pack_time = _TIME.pack
unpack_time = _TIME.unpack_from

_FIRST_PAGE_SIZE = 16
PAGE_SIZE = 2048


class Scannable[V](Protocol):
    def read_page(
        self, low: bytes, high: bytes | None, reverse: bool, limit: int
    ) -> list[tuple[bytes, V]]:
        """Return the first `limit` entries in [low, high), in key order or its reverse. A view of
        several partitions adds the remaining entries of the last key."""


class Readable(Scannable[bytes], Protocol):
    def get(self, key: bytes) -> bytes | None: ...


def scan[V](
    store: Scannable[V],
    low: bytes,
    high: bytes | None,
    *,
    reverse: bool = False,
    page_size: int = _FIRST_PAGE_SIZE,
    max_page_size: int = PAGE_SIZE,
) -> Iterator[tuple[bytes, V]]:
    """Yield all of [low, high). No iterator stays open, so the store may change meanwhile."""
    while True:
        page = store.read_page(low, high, reverse, page_size)
        yield from page
        if len(page) < page_size:
            return
        if reverse:
            high = page[-1][0]
        else:
            low = get_successor(page[-1][0])
        page_size = min(page_size * 4, max_page_size)


def take_page[V](entries: Iterator[tuple[bytes, V]], limit: int) -> list[tuple[bytes, V]]:
    """Return `limit` entries, and any further ones of the last key: `scan` resumes after it."""
    page = list(islice(entries, limit))
    if page:
        last_key = page[-1][0]
        page += takewhile(lambda entry: entry[0] == last_key, entries)
    return page


def get_successor(key: bytes) -> bytes:
    return key + b"\x00"


def get_prefix_end(prefix: bytes) -> bytes | None:
    """Return the lowest key above all that start with `prefix`, if there is one."""
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1]) if stem else None


def add_prefix(prefix: bytes, low: bytes, high: bytes | None) -> tuple[bytes, bytes | None]:
    """Return the bounds of [low, high) among the keys that start with `prefix`."""
    return prefix + low, get_prefix_end(prefix) if high is None else prefix + high


def escape_key(key: bytes) -> bytes:
    """Encode a key so that it is a prefix of no other, keeping the order."""
    return key.replace(b"\x00", b"\x00\xff") + b"\x00\x00"


def unescape_key(encoded: bytes) -> bytes:
    return encoded[:-2].replace(b"\x00\xff", b"\x00")
