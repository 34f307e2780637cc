"""Which partition a key belongs in."""

import zlib
from collections.abc import Callable
from typing import Literal

from murmurhash2 import murmurhash2

from pystreams.errors import TopologyError

Placement = Callable[[bytes, int], int]
Partitioner = Literal["murmur2", "crc32"] | Placement
"""Maps a key to a partition: `"murmur2"` as in Java, `"crc32"` as in librdkafka, or a function of
the key's bytes and the partition count."""


def murmur2(key: bytes, count: int) -> int:
    """Place a key as Java's producer does."""
    hashed: int = murmurhash2(key, 0x9747B28C)
    return (hashed & 0x7FFFFFFF) % count


def crc32(key: bytes, count: int) -> int:
    """Place a key as librdkafka's producer does by default."""
    return zlib.crc32(key) % count


STRATEGIES: dict[str, Placement] = {"murmur2": murmur2, "crc32": crc32}


def resolve_partitioner(partitioner: Partitioner | None) -> Placement:
    """Return the function for a `partitioner=` argument. Its result is a valid partition."""
    if callable(partitioner):
        return _add_range_check(partitioner)
    try:
        return STRATEGIES[partitioner or "murmur2"]
    except KeyError:
        raise TopologyError(
            f"unknown partitioner {partitioner!r}: "
            "use 'murmur2', 'crc32' or a function of (key bytes, partition count)"
        ) from None


def get_partitioner_name(partitioner: Partitioner) -> str:
    if isinstance(partitioner, str):
        return partitioner
    return getattr(partitioner, "__name__", type(partitioner).__name__)


def _add_range_check(custom: Placement) -> Placement:
    def place(key: bytes, count: int) -> int:
        partition = custom(key, count)
        if not isinstance(partition, int) or not 0 <= partition < count:
            raise ValueError(
                f"the partitioner returned {partition!r}; it must return 0 to {count - 1}"
            )
        return partition

    return place
