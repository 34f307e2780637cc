"""The serdes of an `agg`: of the states in its store, and of the dicts that it emits."""

from collections.abc import Mapping
from typing import Any

from pystreams.aggregations.compiler import AppendingProgram, RetractingProgram
from pystreams.aggregations.definition import Aggregation
from pystreams.aggregations.operands import pack, unpack
from pystreams.aggregations.whole_values import WholeValues
from pystreams.errors import SerializationError
from pystreams.read_fields import Fields, find_read_fields, merge_fields
from pystreams.serdes import Json, Serde
from pystreams.serdes.base import Codec, SerdeTarget, StateType, get_format, get_state_type
from pystreams.serdes.binding import bind_codec
from pystreams.state.accumulator_rows import AccumulatorSerde

_PACKED = b"\xc1"  # begins no JSON text


class StateSerde(AccumulatorSerde):
    def __init__(
        self,
        aggregations: Mapping[str, Aggregation],
        values: Serde,
        *,
        is_retracting: bool,
        has_panes: bool,
    ) -> None:
        """`values` is the serde of the aggregated values."""
        self.aggregations, self.values = aggregations, values
        self.is_retracting, self.has_panes = is_retracting, has_panes
        self._keeps_values = any(each.keeps_values for each in aggregations.values())

    @property
    def format(self) -> str:
        listed = ", ".join(f"{name}={each}" for name, each in sorted(self.aggregations.items()))
        panes = " in panes" if self.has_panes else ""
        values = f" of {get_format(self.values) or 'custom'}" if self._keeps_values else ""
        return f"[{listed}]{panes}{values}"

    @property
    def state_type(self) -> StateType | None:
        return get_state_type(self.values) if self._keeps_values else None

    def find_read_fields(self) -> Fields:
        return merge_fields(*map(_find_aggregated_fields, self.aggregations.values()))

    def bind_states(self, topic: str) -> AppendingProgram | RetractingProgram:
        values = WholeValues(self.values, topic)
        return (RetractingProgram if self.is_retracting else AppendingProgram)(
            self.aggregations, values
        )


class ResultSerde(Json):
    """JSON in users' topics. Stores and repartition topics also give back the Decimals, dates and
    typed values that a result may hold."""

    def __init__(self, aggregations: Mapping[str, Aggregation], values: Serde) -> None:
        super().__init__()
        self.values = values
        # The results that are whole values, and whether each is a list of them.
        self.whole_values = {
            name: each.parameter is not None
            for name, each in aggregations.items()
            if each.keeps_values
        }

    def codec(self, topic: str, *, is_key: bool, target: SerdeTarget) -> Codec:
        json = super().codec(topic, is_key=is_key, target=target)
        if target == "topic" or is_key:
            return json
        values = bind_codec(self.values, topic, is_key=False, target=target)

        def convert_values(result: dict[str, Any], convert: Any) -> dict[str, Any]:
            converted = dict(result)
            for name, is_list in self.whole_values.items():
                if (part := result.get(name)) is not None:
                    converted[name] = list(map(convert, part)) if is_list else convert(part)
            return converted

        def encode(result: Any) -> bytes:
            try:
                return json.encode(result)
            except SerializationError:
                if type(result) is not dict:
                    raise
            return _PACKED + pack(convert_values(result, values.encode))

        def decode(data: bytes) -> Any:
            if data.startswith(_PACKED):
                return convert_values(unpack(data[1:]), values.decode)
            return json.decode(data)

        return Codec(encode, decode)


def _find_aggregated_fields(aggregation: Aggregation) -> Fields:
    if aggregation.keeps_values:
        return None
    field = aggregation.field
    functions = (each for each in (field, aggregation.where) if callable(each))
    named = frozenset([field] if isinstance(field, str) else [])
    return merge_fields(named, *(find_read_fields(function, 0) for function in functions))
