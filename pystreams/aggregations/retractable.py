"""Accumulators whose records can be removed again: for regrouped tables and sliding windows."""

import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

from pystreams.aggregations.accumulators import Accumulator
from pystreams.aggregations.operands import EXACT_CONTEXT, pack, to_member, to_summand, unpack
from pystreams.aggregations.whole_values import WholeValues
from pystreams.state.btree import SortedItems
from pystreams.state.entries import Entries

# A record's timestamp, and a sequence number that orders the records of one timestamp.
type Order = tuple[int, int]

_ABOVE_ALL_SORT_KEYS = (b"\xff",)


class Members(NamedTuple):
    """The state of one row that is too large for it."""

    counts: Entries[int]
    items: SortedItems
    scope: bytes  # the prefix of the row's keys in both


class Retractable(Accumulator):
    """`prepare(operand, value)` validates an operand and returns it as plain MessagePack data. That
    contribution is stored, so that removing a record calls no user function and cannot fail."""

    prepare_source = "{state} = {self}.prepare(operand, value)"
    depends_on_order = False  # whether records' timestamps and arrival can change its result

    def prepare(self, operand: Any, value: Any) -> Any:
        return True

    def update(self, state: Any, operand: Any, sign: int, order: Order, members: Members) -> Any:
        """Add a prepared operand if `sign` is 1, and remove it if it is -1."""
        raise NotImplementedError

    def complete(self, state: Any, members: Members) -> Any:
        """Return the state with all that its result needs, so that queries read only the row."""
        return state


class Invertible(Retractable):
    """It needs no members, so streams use it too."""

    add_source = "{state} = {self}.apply({state}, {self}.prepare(operand, value), 1)"

    def apply(self, state: Any, operand: Any, sign: int) -> Any:
        raise NotImplementedError

    def update(self, state: Any, operand: Any, sign: int, order: Order, members: Members) -> Any:
        return self.apply(state, operand, sign)


class RetractableCount(Retractable):
    empty = 0
    result_source = "{state}"

    def update(self, state: int, operand: Any, sign: int, order: Order, members: Members) -> int:
        return state + sign


class RetractableDistinct(RetractableCount):
    def __init__(self, tag: bytes) -> None:
        self._tag = tag

    def prepare(self, operand: Any, value: Any) -> bytes:
        return to_member(operand)

    def update(self, state: int, operand: Any, sign: int, order: Order, members: Members) -> int:
        member = members.scope + self._tag + operand
        old_count = members.counts.get(member) or 0
        if (new_count := old_count + sign) > 0:
            members.counts.put(member, new_count, 9, 0)
        elif old_count:
            members.counts.delete(member)
        return state + (new_count > 0) - (old_count > 0)


def _store_integer(number: int) -> int | bytes:
    bit_count = number.bit_length()
    return number if bit_count < 64 else number.to_bytes(bit_count // 8 + 1, signed=True)


def _load_integer(stored: Any) -> int:
    return stored if type(stored) is int else int.from_bytes(stored, signed=True)


class Moments(Invertible):
    """Sums as exact fractions, so that removing 1e20 leaves no rounding error behind.

    The state is: the counts of operands, of floats and of Decimals; the denominator; the numerator
    of the sum; and that of the sum of squares, whose denominator is the square of the other.
    """

    empty = (0, 0, 0, 1, 0, 0)
    state_type = tuple[int, int, int, Any, Any, Any]
    spare_bytes = 64
    add_source = Invertible.add_source + "\nif type({state}[5]) is bytes: size = 0"

    def __init__(self, function: str) -> None:
        self.result_source = f"{{self}}.get_{function}(*{{state}}) if {{state}}[0] else None"
        self._has_squares = function == "stddev"

    def prepare(self, operand: Any, value: Any) -> Any:
        """Return a small int as it is, and otherwise the state of this operand alone."""
        if type(operand) is int and operand.bit_length() < 64:
            return operand
        number = to_summand(operand)
        numerator, denominator = number.as_integer_ratio()
        return (
            1,
            type(number) is float,
            type(number) is Decimal,
            _store_integer(denominator),
            _store_integer(numerator),
            _store_integer(numerator * numerator) if self._has_squares else 0,
        )

    def apply(self, state: Any, operand: Any, sign: int) -> tuple[Any, ...]:
        is_integer = type(operand) is int
        if not (count := state[0] + sign * (1 if is_integer else operand[0])):
            return self.empty
        if is_integer:
            _, float_count, decimal_count, denominator, total, squares = state
            operand *= _load_integer(denominator)
            total = _store_integer(_load_integer(total) + sign * operand)
            if self._has_squares:
                squares = _store_integer(_load_integer(squares) + sign * operand * operand)
            return count, float_count, decimal_count, denominator, total, squares
        denominator, total, squares = map(_load_integer, state[3:])
        other_denominator, other_total, other_squares = map(_load_integer, operand[3:])
        common = math.lcm(denominator, other_denominator)
        scale, other_scale = common // denominator, common // other_denominator
        return (
            count,
            state[1] + sign * operand[1],
            state[2] + sign * operand[2],
            _store_integer(common),
            _store_integer(total * scale + sign * other_total * other_scale),
            _store_integer(squares * scale**2 + sign * other_squares * other_scale**2),
        )

    def merge(self, earlier: Any, later: Any) -> Any:
        return self.apply(earlier, later, 1)

    def get_sum(self, count: int, float_count: int, decimal_count: int, *stored: Any) -> Any:
        denominator, total, _ = map(_load_integer, stored)
        if float_count:
            return total / denominator
        return EXACT_CONTEXT.divide(total, denominator) if decimal_count else total // denominator

    def get_mean(self, count: int, float_count: int, decimal_count: int, *stored: Any) -> Any:
        denominator, total, _ = map(_load_integer, stored)
        return (Decimal(total) if decimal_count and not float_count else total) / (
            denominator * count
        )

    def get_stddev(self, count: int, float_count: int, decimal_count: int, *stored: Any) -> Any:
        if count < 2:
            return None
        denominator, total, squares = map(_load_integer, stored)
        # Scaled by 2**128 for precision. The variance itself may not fit a float.
        pair_count = count * (count - 1)
        root = math.isqrt(((count * squares - total * total) << 128) // pair_count)
        return root / (denominator << 64)


class SortedMultiset(Retractable):
    """Keeps every operand as an item (sort key, timestamp, sequence number, payload) of a tree.

    The result is made of the payloads of the first items, which `complete` copies to the state.
    With them goes the position of the last, if a change beyond it cannot affect the result. The
    state is None once a change has affected it.
    """

    state_type = tuple[tuple[bytes, ...], tuple[bytes, int, int] | None] | None

    def __init__(
        self,
        tag: bytes,
        to_sort_key: Callable[[Any], bytes] | None,
        values: WholeValues | None = None,
        limit: int | None = None,
        *,
        is_newest_first: bool = False,
    ) -> None:
        """Without `to_sort_key` the order is by time alone. With `values` a payload is the whole
        value, else the operand. A `limit` of None gives one payload instead of a list."""
        self._tag, self._to_sort_key, self._values, self._limit = tag, to_sort_key, values, limit
        self._direction = -1 if is_newest_first else 1
        self.depends_on_order = values is not None or to_sort_key is None
        self._decode = values.decode if values else unpack

    def prepare(self, operand: Any, value: Any) -> tuple[bytes, bytes]:
        sort_key = self._to_sort_key(operand) if self._to_sort_key else b""
        return sort_key, self._values.encode(value) if self._values else pack(operand)

    def update(self, state: Any, operand: Any, sign: int, order: Order, members: Members) -> Any:
        sort_key, payload = operand
        time, sequence = order[0] * self._direction, order[1] * self._direction
        position = (sort_key, time, sequence)
        added = ((sort_key, time, sequence, payload),) if sign > 0 else ()
        members.items.replace(
            members.scope + self._tag, position, (sort_key, time, sequence + 1), added
        )
        return state if state and state[1] and position > state[1] else None

    def complete(self, state: Any, members: Members) -> Any:
        if state is not None:
            return state
        limit = self._limit or 1
        items = members.items.read(members.scope + self._tag, (), _ABOVE_ALL_SORT_KEYS, limit)
        last_position = items[limit - 1][:3] if len(items) >= limit else None
        return tuple([item[3] for item in items[:limit]]), last_position

    def get_result(self, state: Any) -> Any:
        payloads = state[0]
        if self._limit:
            return list(map(self._decode, payloads[:: self._direction]))
        return self._decode(payloads[0]) if payloads else None
