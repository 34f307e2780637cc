"""Avro's numbers, and the lengths and counts that are made of variable-length integers."""

import struct
from collections.abc import Sequence
from operator import countOf

from pystreams.serdes.avro.errors import SchemaMismatchError

INTEGER_BITS = {"int": 32, "long": 64}
INTEGER_RANGES = {name: range(-(1 << n - 1), 1 << n - 1) for name, n in INTEGER_BITS.items()}
# A few bytes could otherwise describe an array of any length.
EMPTY_ITEMS_MESSAGE = "an array whose items take no bytes is not supported"
FLOAT_CODES = {"float": "f", "double": "d"}  # for `struct`
# The encoding of 14 bits of a variable-length integer: if more bits follow, and if none do.
CONTINUED_BYTES = [bytes((bits & 127 | 128, bits >> 7 | 128)) for bits in range(1 << 14)]
FINAL_BYTES = [
    bytes((bits & 127 | 128, bits >> 7) if bits > 127 else (bits,)) for bits in range(1 << 14)
]


def encode_long(number: int) -> bytes:
    zigzag, output = number + number if number >= 0 else ~(number + number), b""
    while zigzag > 16383:
        output += CONTINUED_BYTES[zigzag & 16383]
        zigzag >>= 14
    return output + FINAL_BYTES[zigzag]


def encode_floats(code: str, items: Sequence[object]) -> bytes | None:
    """Return `items` as an array, or None unless each is a `float` in the range of `code`."""
    count = len(items)
    if countOf(map(type, items), float) != count:
        return None
    try:
        return encode_long(count) + struct.pack(f"<{count}{code}x", *items)  # x: the final zero
    except OverflowError:
        return None


def read_long(data: bytes, position: int, bits: int = 64) -> tuple[int, int]:
    """Return the integer at `position`, and the position after it."""
    zigzag, shift = data[position], 0
    if zigzag > 127:
        zigzag, shift, position = zigzag - 128, 7, position + 1
        while (byte := data[position]) > 127 and shift < bits:
            zigzag += (byte - 128) << shift
            shift += 7
            position += 1
        zigzag += byte << shift
    if shift >= bits or zigzag >> bits:
        raise SchemaMismatchError(f"a number has more than {bits} bits")
    return ~(zigzag >> 1) if zigzag & 1 else zigzag >> 1, position + 1


def read_span(data: bytes, position: int) -> tuple[int, int]:
    """Return the start and the end of the length-prefixed bytes at `position`."""
    length, start = read_long(data, position)
    if length < 0:
        raise SchemaMismatchError("a length is negative")
    if start + length > len(data):
        raise IndexError
    return start, start + length


def read_block_count(data: bytes, position: int) -> tuple[int, int]:
    """Return the item count of an array's or a map's next block, and its first item's position."""
    count, position = read_long(data, position)
    if count < 0:  # the block's size in bytes follows
        count, position = -count, read_long(data, position)[1]
    if count > len(data) - position:
        raise SchemaMismatchError("there are more items than bytes")
    return count, position
