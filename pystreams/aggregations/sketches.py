"""Approximations: HyperLogLog++ from `datasketch`, and DDSketch's buckets from `ddsketch`.

Both algorithms are deterministic, so a replay gives the same estimates. The libraries' sketch
objects are mutable, so the states here hold their contents as bytes.
"""

import struct
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

from pystreams.aggregations.accumulators import Accumulator
from pystreams.aggregations.operands import to_member, to_number
from pystreams.aggregations.retractable import Invertible
from pystreams.lazy import import_extra

PRECISION = 12  # 4,096 registers, for a standard error of 1.04 / 64
MAX_EXACT_COUNT = 256
RELATIVE_ACCURACY = 0.01

_COUNT = struct.Struct("<q")
_ZERO_DISTANCE = 1 << 16  # above the magnitude of any float's bucket key


# The estimate, the sorted hashes while there are few, and after that the registers.
type _Cardinality = tuple[int, tuple[int, ...], bytes]


class ApproxCountDistinct(Accumulator):
    empty = (0, (), b"")
    state_type = tuple[int, tuple[int, ...], bytes]
    add_source = """
if (operand := {self}.add({state}, operand)) is not {state}:
    {state}, size = operand, 0
"""
    result_source = "{state}[0]"

    def __init__(self) -> None:
        self._numpy = import_extra("numpy", "sketches")
        self._sketch_class = import_extra("datasketch", "sketches").HyperLogLogPlusPlus
        self._scratch = self._sketch_class(PRECISION, hashfunc=int)

    def add(self, state: _Cardinality, operand: Any) -> _Cardinality:
        digest = int.from_bytes(blake2b(to_member(operand), digest_size=8).digest())
        _, hashes, registers = state
        if registers:
            return self._update_registers(state, (digest,))
        index = bisect_left(hashes, digest)
        if index < len(hashes) and hashes[index] == digest:
            return state
        return self._from_hashes((*hashes[:index], digest, *hashes[index:]))

    def merge(self, earlier: _Cardinality, later: _Cardinality) -> _Cardinality:
        if earlier[2] and later[2]:
            sketch = self._load_sketch(earlier[2])
            sketch.merge(self._load_sketch(later[2]))
            return round(sketch.count()), (), sketch.reg.tobytes()
        if earlier[2] or later[2]:
            return self._update_registers(earlier if earlier[2] else later, earlier[1] + later[1])
        return self._from_hashes(tuple(sorted({*earlier[1], *later[1]})))

    def _from_hashes(self, hashes: tuple[int, ...]) -> _Cardinality:
        if len(hashes) <= MAX_EXACT_COUNT:
            return len(hashes), hashes, b""
        return self._update_registers((0, (), bytes(1 << PRECISION)), hashes)

    def _update_registers(self, state: _Cardinality, hashes: Iterable[int]) -> _Cardinality:
        sketch = self._scratch
        sketch.reg = registers = bytearray(state[2])  # quicker to index than an ndarray
        for digest in hashes:
            sketch.update(digest)
        if registers == state[2]:
            return state
        return round(self._load_sketch(registers).count()), (), bytes(registers)

    def _load_sketch(self, registers: bytes | bytearray) -> Any:
        return self._sketch_class(reg=self._numpy.frombuffer(registers, "int8"), hashfunc=int)


# The sorted buckets, their packed counts and the total of those. Then the index of the bucket that
# holds the quantile, and the total below that bucket.
type _Histogram = tuple[tuple[int, ...], bytes, int, int, int]


class Quantile(Invertible):
    empty = ((), b"", 0, 0, 0)
    state_type = tuple[tuple[int, ...], bytes, int, int, int]
    add_source = """
operand = {self}.apply({state}, {self}.prepare(operand, value), 1)
if operand[0] is not {state}[0]:
    size = 0
{state} = operand
"""

    def __init__(self, q: float) -> None:
        self._q = q
        self._mapping = import_extra("ddsketch", "sketches").LogarithmicMapping(RELATIVE_ACCURACY)

    def prepare(self, operand: Any, value: Any) -> int:
        """Return the operand's bucket. Buckets are ordered as their numbers are."""
        number = float(operand if type(operand) is int else to_number(operand))
        if abs(number) < self._mapping.min_possible:
            return 0
        key: int = self._mapping.key(min(abs(number), self._mapping.max_possible))
        return key + _ZERO_DISTANCE if number > 0 else -key - _ZERO_DISTANCE

    def apply(self, state: _Histogram, operand: int, sign: int) -> _Histogram:
        buckets, counts, total, cursor, below = state
        index = bisect_left(buckets, operand)
        start = 8 * index
        if index == len(buckets) or buckets[index] != operand:
            buckets = (*buckets[:index], operand, *buckets[index:])
            counts = counts[:start] + _COUNT.pack(sign) + counts[start:]
            if index <= cursor and total:
                cursor += 1
        else:  # a bucket that becomes empty is kept
            count = _COUNT.unpack_from(counts, start)[0] + sign
            counts = counts[:start] + _COUNT.pack(count) + counts[start + 8 :]
        if index < cursor:
            below += sign
        return self._move_cursor(buckets, counts, total + sign, cursor, below)

    def merge(self, earlier: _Histogram, later: _Histogram) -> _Histogram:
        merged = Counter[int]()
        for buckets, counts, *_ in (earlier, later):
            unpacked = struct.unpack(f"<{len(buckets)}q", counts)
            merged.update(dict(zip(buckets, unpacked, strict=True)))
        buckets = tuple(sorted(merged))
        counts = struct.pack(f"<{len(buckets)}q", *map(merged.__getitem__, buckets))
        return self._move_cursor(buckets, counts, earlier[2] + later[2], 0, 0)

    def get_result(self, state: _Histogram) -> float | None:
        if not state[2]:
            return None
        if not (bucket := state[0][state[3]]):
            return 0.0
        magnitude: float = self._mapping.value(abs(bucket) - _ZERO_DISTANCE)
        return magnitude if bucket > 0 else -magnitude

    def _move_cursor(
        self, buckets: tuple[int, ...], counts: bytes, total: int, cursor: int, below: int
    ) -> _Histogram:
        if total <= 0:
            return self.empty
        rank, unpack_count = int(self._q * (total - 1)), _COUNT.unpack_from
        while rank < below:
            cursor -= 1
            below -= unpack_count(counts, 8 * cursor)[0]
        while rank >= below + (count := unpack_count(counts, 8 * cursor)[0]):
            cursor, below = cursor + 1, below + count
        return buckets, counts, total, cursor, below
