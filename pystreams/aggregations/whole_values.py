"""Whole values, as `top_n` and the like keep them."""

from collections.abc import Callable
from typing import Any

import msgspec

from pystreams.serdes import Serde
from pystreams.serdes.binding import bind_codec, is_same_serde
from pystreams.state.spec import DEFAULT_VALUE_SERDE

_are_scalar_types = frozenset({str, int, float, bool, type(None)}).issuperset

# An expression for the value of the snapshot `{snapshot}`, in an accumulator's source.
RESTORE_SOURCE = (
    "{{self}}.copy({snapshot}) if type({snapshot}) is dict else {{self}}.decode({snapshot})"
)


class WholeValues:
    """A snapshot of a value is its bytes. For a flat dict of plain JSON it is a private copy, as
    each result needs its own value, and copying such a dict is several times quicker than decoding.
    """

    def __init__(self, serde: Serde, topic: str) -> None:
        self.encode, self.decode = bind_codec(serde, topic, is_key=False, target="store")[:2]
        self._is_plain_json = is_same_serde(serde, DEFAULT_VALUE_SERDE)
        self.copy: Callable[[dict[str, Any]], Any] = dict.copy
        if not self._is_plain_json:  # an earlier deployment may have had no type=
            self.copy = lambda snapshot: self.decode(msgspec.json.encode(snapshot))

    def take_snapshot(self, value: Any) -> bytes | dict[str, Any]:
        data = self.encode(value)  # it also validates the value
        is_flat = type(value) is dict and _are_scalar_types(map(type, value.values()))
        return value.copy() if is_flat and self._is_plain_json else data
