"""Accumulators for streams, where records are only added. Every state is immutable.

`compiler.py` concatenates the `add_source` of all of an `agg`'s accumulators into one function.
That source can use these names:

    {state}, {self}     this accumulator's state, and the accumulator
    operand             the field's value, which is not None
    value, timestamp    of the record
    size                set it to 0 if the state's encoded size may have grown past `spare_bytes`
    members, scope      the entries of the row's sets, and the prefix of the row's keys in them
"""

from operator import gt, lt
from typing import Any

from pystreams.aggregations.operands import MAX_SUMMAND
from pystreams.aggregations.whole_values import RESTORE_SOURCE, WholeValues

_BOX_OPERAND = """
if type(operand) is not int and type(operand) is not str and (
    type(operand) is not float or operand - operand
):
    operand = box(operand)
"""
_BOX_NUMBER = f"""
if not (
    operand.bit_length() < 64 if type(operand) is int
    else type(operand) is float and -{MAX_SUMMAND} < operand < {MAX_SUMMAND}
):
    operand, size = box(to_summand(operand)), 0
"""
_RESTORE = RESTORE_SOURCE.format(snapshot="snapshot")
_COMPARISONS = {"<": lt, ">": gt}


class Accumulator:
    empty: Any = None  # the state before the first operand
    state_type: Any = Any  # for msgspec
    spare_bytes = 24
    add_source: str
    result_source = "{self}.get_result({state})"
    uses_members = False
    # If `merge` can raise: an expression for the operand whose type decides that, or None.
    operand_source: str | None = None

    def merge(self, earlier: Any, later: Any) -> Any:
        """Combine two states, neither of which is None."""
        raise NotImplementedError


class Count(Accumulator):
    empty = 0
    add_source = "{state} += 1"
    result_source = "{state}"

    def merge(self, earlier: int, later: int) -> int:
        return earlier + later


class CountDistinct(Count):
    """Whoever merges two states must subtract the members that they share."""

    uses_members = True
    add_source = """
member = scope + {self}.tag + (
    encode(operand) if type(operand) is int and operand.bit_length() < 64 else to_member(operand)
)
if members.get(member) is None:
    members.put(member, 1, 1, 0)
    {state} += 1
"""

    def __init__(self, tag: bytes) -> None:
        self.tag = tag


class Sum(Accumulator):
    add_source = _BOX_NUMBER + "{state} = operand if {state} is None else {state} + operand"
    result_source = "{state} if type({state}) is not Boxed else unbox({state})"
    operand_source = "{state}"

    def merge(self, earlier: Any, later: Any) -> Any:
        return earlier + later


class Mean(Accumulator):
    empty = (0, 0)
    state_type = tuple[Any, int]  # the sum and the count
    add_source = _BOX_NUMBER + "{state} = ({state}[0] + operand, {state}[1] + 1)"
    result_source = "unbox({state}[0]) / {state}[1] if {state}[1] else None"
    operand_source = "{state}[0]"

    def merge(self, earlier: Any, later: Any) -> Any:
        return earlier[0] + later[0], earlier[1] + later[1]


class Extreme(Accumulator):
    result_source = Sum.result_source
    operand_source = "{state}"

    def __init__(self, comparison: str) -> None:
        self._is_better = _COMPARISONS[comparison]
        self.add_source = f"""{_BOX_OPERAND}
if {{state}} is None or operand {comparison} {{state}}:
    {{state}}, size = operand, 0
"""

    def merge(self, earlier: Any, later: Any) -> Any:
        return later if self._is_better(later, earlier) else earlier


class First(Accumulator):
    state_type = tuple[int, Any] | None  # the timestamp and the operand
    add_source = f"""{_BOX_OPERAND}
if {{state}} is None or timestamp < {{state}}[0]:
    {{state}}, size = (timestamp, operand), 0
"""
    result_source = "{state} and unbox({state}[1])"

    def merge(self, earlier: Any, later: Any) -> Any:
        return later if later[0] < earlier[0] else earlier


class Last(First):
    add_source = First.add_source.replace("timestamp <", "timestamp >=")

    def merge(self, earlier: Any, later: Any) -> Any:
        return earlier if later[0] < earlier[0] else later


type _Entries = tuple[tuple[Any, ...], ...]


class Ranking(Accumulator):
    """The best `limit` values as (operand, timestamp, snapshot), best first."""

    empty = ()
    state_type = tuple[tuple[Any, int, Any], ...]
    operand_source = "{state}[0][0] if {state} else None"

    def __init__(self, comparison: str, limit: int | None, values: WholeValues) -> None:
        """A `limit` of None gives the best value instead of a list."""
        self.limit, self.take_snapshot = limit or 1, values.take_snapshot
        self.copy, self.decode = values.copy, values.decode
        self._is_better = _COMPARISONS[comparison]
        self.add_source = f"""{_BOX_OPERAND}
if len({{state}}) < {{self}}.limit or operand {comparison} {{state}}[-1][0] or (
    timestamp < {{state}}[-1][1] and operand == {{state}}[-1][0]
):
    operand = (operand, timestamp, {{self}}.take_snapshot(value))
    {{state}}, size = {{self}}.insert({{state}}, operand), 0
"""
        self.result_source = (
            f"[{_RESTORE} for _, _, snapshot in {{state}}]"
            if limit
            else f"({RESTORE_SOURCE.format(snapshot='{state}[0][2]')}) if {{state}} else None"
        )

    def insert(self, entries: _Entries, entry: tuple[Any, ...]) -> _Entries:
        operand, timestamp, _ = entry
        low, high = 0, len(entries)
        while low < high:
            other, other_timestamp, _ = entries[middle := (low + high) // 2]
            if timestamp < other_timestamp if operand == other else self._is_better(operand, other):
                high = middle
            else:
                low = middle + 1
        return (*entries[:low], entry, *entries[low:])[: self.limit]

    def merge(self, earlier: _Entries, later: _Entries) -> _Entries:
        by_time = sorted(earlier + later, key=lambda entry: entry[1])
        ranked = sorted(by_time, key=lambda entry: entry[0], reverse=self._is_better is gt)
        return tuple(ranked[: self.limit])


class Collect(Accumulator):
    """The newest `limit` operands as (timestamp, operand), oldest first."""

    empty = ()
    state_type = tuple[tuple[int, Any], ...]
    add_source = "{state}, size = {self}.merge({state}, ((timestamp, operand),)), 0"
    result_source = "[each if type(each) is not Boxed else unbox(each) for _, each in {state}]"

    def __init__(self, limit: int, values: WholeValues | None) -> None:
        """With `values`, the operands are whole values."""
        self._limit = limit
        if values is None:
            self.add_source = _BOX_OPERAND + self.add_source
            return
        self.take_snapshot, self.copy, self.decode = (
            values.take_snapshot,
            values.copy,
            values.decode,
        )
        self.add_source = "operand = {self}.take_snapshot(value)\n" + self.add_source
        self.result_source = f"[{_RESTORE} for _, snapshot in {{state}}]"

    def merge(self, earlier: _Entries, later: _Entries) -> _Entries:
        entries = earlier + later
        if earlier and later and later[0][0] < earlier[-1][0]:
            entries = tuple(sorted(entries, key=lambda entry: entry[0]))
        return entries[-self._limit :]
