"""Writes held in a dict over what is stored beneath. None is a tombstone."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import batched, chain, islice
from typing import Any

from pystreams.request_priority import REQUEST_PRIORITY
from pystreams.state.backend import Changes

type Layer = dict[bytes, bytes | None]

UNKNOWN: Any = object()  # the layer has no entry for this key
ENTRY_OVERHEAD = 130  # two bytes objects and a dict slot
# One call into C holds the GIL until it returns. With this many entries, queries wait for a few
# milliseconds at most, and the entries stay in the CPU's cache for the next call.
STEP_SIZE = 1024


def count_bytes(layer: Changes) -> int:
    parts = chain(layer, filter(None, layer.values()))
    return sum([sum(map(len, step)) for step in batched(parts, STEP_SIZE, strict=False)])


def split_into_steps[V](entries: dict[bytes, V], start: int = 0) -> Iterator[dict[bytes, V]]:
    """Yield the entries from index `start` on, `STEP_SIZE` at a time."""
    if not start and len(entries) <= STEP_SIZE:
        yield entries
        return
    items = iter(entries.items())
    for skipped_count in range(0, start, STEP_SIZE):
        deque(islice(items, min(STEP_SIZE, start - skipped_count)), maxlen=0)
    while step := dict(islice(items, STEP_SIZE)):
        yield step
        REQUEST_PRIORITY.wait_for_requests()


def overlay[V](
    keys: Iterable[bytes],
    get_value: Callable[[bytes], V | None],
    stored: Iterator[tuple[bytes, V]],
    reverse: bool,
) -> Iterator[tuple[bytes, V]]:
    """`keys` are the layer's, in the order of `stored`, which is read no further than needed."""
    entry = next(stored, None)
    for key in keys:
        while entry is not None and (entry[0] > key if reverse else entry[0] < key):
            yield entry
            entry = next(stored, None)
        if (value := get_value(key)) is not None:
            yield key, value
        if entry is not None and entry[0] == key:
            entry = next(stored, None)
    if entry is not None:
        yield entry
        yield from stored
