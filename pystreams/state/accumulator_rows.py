"""Stores of `agg`. Their rows hold accumulator states, which reads convert to results."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, NoReturn, Protocol

import msgspec

from pystreams.errors import TopologyError
from pystreams.read_fields import Fields
from pystreams.serdes.base import BuiltinSerde, Codec, SerdeTarget
from pystreams.state.aligned_windows import AlignedWindowStore
from pystreams.state.entries import EntryFormat, EntryStore
from pystreams.state.key_value import KeyValueStore
from pystreams.state.keyed_windows import KeyedWindowStore
from pystreams.state.rows import create_row_format
from pystreams.state.spec import StoreSpec
from pystreams.state.typed import LATEST, Row, StoreContext, TypedStore
from pystreams.state.values import ValueCodec

# Immutable. Its first item bounds its encoded size.
type State = tuple[Any, ...]

_ROW_OVERHEAD = 160
_MEMORY_PER_ENCODED_BYTE = 4


class StateCodec(Protocol):
    encode: Callable[[State], bytes]
    decode: Callable[[bytes], State]
    get_result: Callable[[State], dict[str, Any]]


class AccumulatorSerde(BuiltinSerde):
    """The value serde of such a store. It decodes results, and cannot encode them."""

    has_panes: bool

    @abstractmethod
    def bind_states(self, topic: str) -> StateCodec: ...

    @abstractmethod
    def find_read_fields(self) -> Fields:
        """Return the fields of the aggregated values that the states depend on."""

    def codec(self, topic: str, *, is_key: bool, target: SerdeTarget) -> Codec:
        states = self.bind_states(topic)
        return Codec(_refuse_result, lambda data: states.get_result(states.decode(data)))


def _refuse_result(result: object) -> NoReturn:
    raise TopologyError("only agg() can write to its store: a result lacks the accumulators' state")


class AccumulatorValues(ValueCodec):
    """A stored value is a state, an encoded state, or a list of states that are to be merged."""

    def __init__(self, serde: AccumulatorSerde, topic: str) -> None:
        super().__init__(serde, topic)
        self.states: Any = serde.bind_states(topic)
        self.encode = self.encode_object = self.states.encode
        self.from_stored, self.to_bytes = self._get_result, self._describe_result

    def _get_result(self, stored: Any) -> Any:
        if type(stored) is list:
            stored = reduce(self.states.merge, stored)
        elif type(stored) is bytes:
            return self.decode(stored)
        return stored and self.states.get_result(stored)

    def _describe_result(self, stored: Any) -> bytes:
        """For the dead letter of a final result, which may be rejected for having no JSON form."""
        try:
            return msgspec.json.encode(self._get_result(stored), enc_hook=repr)
        except Exception:
            return stored if type(stored) is bytes else self.encode(stored)


def estimate_state_bytes(sizes: list[int]) -> int:
    return _MEMORY_PER_ENCODED_BYTE * sum(sizes) + _ROW_OVERHEAD * len(sizes)


class AccumulatorStore(TypedStore):
    values: AccumulatorValues

    def __init__(self, spec: StoreSpec, store: EntryStore, context: StoreContext) -> None:
        super().__init__(spec, store, context)
        assert isinstance(spec.values, AccumulatorSerde)
        self.values = AccumulatorValues(spec.values, context.topic)

    def _create_row_format(self) -> EntryFormat[Any]:
        rows, decode_state = create_row_format(self.values), self.values.states.decode

        def decode(data: bytes) -> tuple[State, int, bytes]:
            value, timestamp, spelling = rows.decode(data)
            return decode_state(value), timestamp, spelling

        def estimate_bytes(cached: Iterable[Any]) -> int:
            return estimate_state_bytes([row[0][0] for row in cached])

        return EntryFormat[Any](rows.encode, decode, estimate_bytes)


class KeyValueAccumulators(KeyValueStore, AccumulatorStore):
    def __init__(self, spec: StoreSpec, store: EntryStore, context: StoreContext) -> None:
        super().__init__(spec, store, context)
        get_stored, get_result = self.rows.get_stored, self.values.states.get_result

        def get_row(raw_key: bytes, as_of: int = LATEST, key: Any = None) -> Row | None:
            row = get_stored(raw_key)
            return None if row is None else (get_result(row[0]), row[1])

        self.get_row = get_row


class AlignedAccumulators(AlignedWindowStore, AccumulatorStore):
    pass


class KeyedAccumulators(KeyedWindowStore, AccumulatorStore):
    """Its states are encoded, as they are items of tree nodes."""
