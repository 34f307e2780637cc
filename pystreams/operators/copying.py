"""Copies, so that a function which mutates its arguments harms no other."""

import copy
import datetime
import decimal
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pystreams.operators.base import OUT_OF_ORDER, Step
from pystreams.operators.read_only_functions import is_read_only
from pystreams.record import Headers, Windowed

IMMUTABLE = frozenset(
    {str, int, float, bool, bytes, type(None), type(OUT_OF_ORDER), uuid.UUID, decimal.Decimal}
    | {datetime.datetime, datetime.date, datetime.time, datetime.timedelta}
)
_all_immutable = IMMUTABLE.issuperset


def copy_value(value: Any) -> Any:
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if kind is dict:
        if _all_immutable(map(type, value.values())):
            return value.copy()
        return {name: copy_value(part) for name, part in value.items()}
    if kind is list:
        return value.copy() if _all_immutable(map(type, value)) else list(map(copy_value, value))
    if kind is Windowed:
        return Windowed(copy_value(value.key), value.start, value.end)
    return copy.deepcopy(value)


def create_copier(value: Any) -> Callable[[], Any]:
    """Return a function that copies `value`, for when it is copied several times."""
    kind = type(value)
    if kind is dict and _all_immutable(map(type, value.values())):
        return value.copy  # type: ignore[no-any-return]
    return partial(copy_value, value)


def protect_argument(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return a function that leaves its argument unchanged. Its result must only be read."""
    return function if is_read_only(function) else lambda value: function(copy_value(value))


def discard_record(*_: Any) -> None:
    """The step of a node without children."""


def create_fork(children: Sequence[tuple[Step, bool]], *, updates: bool) -> Step:
    """Call each (child, only reads) in turn. All but the last get copies, unless they only read."""
    if not children:
        return discard_record
    *first, (last, _) = children
    if not first:
        return last

    def fork_record(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
        for child, only_reads in first:
            if only_reads:
                child(key, value, timestamp, headers)
            else:
                child(copy_value(key), copy_value(value), timestamp, headers)
        last(key, value, timestamp, headers)

    def fork_update(key: Any, old: Any, new: Any, timestamp: int, headers: Headers) -> None:
        for child, _ in first:
            child(copy_value(key), copy_value(old), copy_value(new), timestamp, headers)
        last(key, old, new, timestamp, headers)

    return fork_update if updates else fork_record
