"""Fuses the aggregations of one `agg` into functions over one immutable state tuple.

A state is (bound on its encoded size, header, one slot per aggregation in order of name). The
header belongs to the operator. The generated source contains no text of the user's: names and
functions reach it through its globals.
"""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from types import CodeType, GenericAlias
from typing import Any

import msgspec
from msgspec.msgpack import Ext

from pystreams.aggregations import operands
from pystreams.aggregations.accumulators import Accumulator
from pystreams.aggregations.definition import Aggregation
from pystreams.aggregations.factory import create_accumulator, create_retractable
from pystreams.aggregations.operands import Boxed
from pystreams.aggregations.retractable import Members, Order, Retractable
from pystreams.aggregations.whole_values import WholeValues
from pystreams.state.accumulator_rows import State

FIRST_SLOT = 2
TAG_BYTES = 2

_BOXED, _LARGE_INTEGER = 0, 1  # extension codes
_encode = msgspec.msgpack.Encoder(enc_hook=lambda boxed: Ext(_BOXED, boxed.data)).encode


def encode_state(state: Any) -> bytes:
    try:
        return _encode(state)
    except OverflowError:
        return _encode(_wrap_large_integers(state))


def _wrap_large_integers(part: Any) -> Any:
    if type(part) is int and part.bit_length() >= 64:
        return Ext(_LARGE_INTEGER, operands.pack(part))
    if type(part) is dict:
        return {name: _wrap_large_integers(each) for name, each in part.items()}
    return [_wrap_large_integers(each) for each in part] if type(part) is tuple else part


def _decode_extension(code: int, data: memoryview) -> Any:
    return Boxed(bytes(data)) if code == _BOXED else operands.unpack(data)


@cache  # each task, and each query, binds the same source
def _compile_source(source: str) -> CodeType:
    return compile(source, "<agg>", "exec")


class _Program[A: Accumulator]:
    def __init__(
        self, aggregations: Mapping[str, Aggregation], create: Callable[[Aggregation, bytes], A]
    ) -> None:
        names = sorted(aggregations)
        self._aggregations = [aggregations[name] for name in names]
        self.accumulators = [
            create(aggregation, slot.to_bytes(TAG_BYTES))
            for slot, aggregation in enumerate(self._aggregations, FIRST_SLOT)
        ]
        self._spare_bytes = 24 + sum(each.spare_bytes for each in self.accumulators)
        self.empty: State = (2 * self._spare_bytes, 0, *(each.empty for each in self.accumulators))
        state_type = GenericAlias(tuple, (int, int, *(a.state_type for a in self.accumulators)))
        self.encode: Callable[[State], bytes] = encode_state
        self.decode: Callable[[bytes], State] = msgspec.msgpack.Decoder(
            state_type, ext_hook=_decode_extension
        ).decode
        self._globals: dict[str, Any] = {
            **vars(operands),
            "encode_state": encode_state,
            "encode": _encode,
        }
        for index, aggregation in enumerate(self._aggregations):
            self._globals[f"name{index}"] = names[index]
            self._globals[f"field{index}"] = aggregation.field
            self._globals[f"where{index}"] = aggregation.where
            self._globals[f"accumulator{index}"] = self.accumulators[index]
        self._slots = "".join(f"slot{index}, " for index in range(len(names)))
        results = (
            f"name{index}: ({_fill_template(self.accumulators[index].result_source, index)})"
            for index in map(names.index, aggregations)
        )
        self.get_result: Callable[[State], dict[str, Any]] = self._define(
            "get_result(state)",
            [f"_, _, {self._slots} = state", f"return {{{', '.join(results)}}}"],
        )

    def _generate_steps(self, templates: Sequence[str]) -> list[str]:
        """Return the source that runs each template if its aggregation takes `value`."""
        lines = []
        if any(isinstance(each.field, str) for each in self._aggregations):
            lines.append("get = value.get if type(value) is dict else bind_field_getter(value)")
        filters: dict[int, int] = {}  # a function that several share is called once
        for index, aggregation in enumerate(self._aggregations):
            conditions = []
            if aggregation.where is not None:
                first_index = filters.setdefault(id(aggregation.where), index)
                if first_index == index:
                    lines.append(f"is_taken{index} = where{index}(value)")
                conditions.append(f"is_taken{first_index}")
            if callable(aggregation.field):
                conditions.append(f"(operand := field{index}(value)) is not None")
            elif aggregation.field is not None:
                conditions.append(f"(operand := get(field{index})) is not None")
            lines.append(f"if {' and '.join(conditions) or True}:")
            lines.append(textwrap.indent(_fill_template(templates[index], index), "    "))
        return lines

    def _define(self, signature: str, body: Sequence[str]) -> Any:
        source = f"def {signature}:\n" + textwrap.indent("\n".join(body), "    ")
        exec(_compile_source(source), self._globals)
        return self._globals[signature.partition("(")[0]]


def _fill_template(template: str, index: int) -> str:
    return template.format(state=f"slot{index}", self=f"accumulator{index}")


class AppendingProgram(_Program[Accumulator]):
    """`add(state, value, timestamp, members, scope)` returns the state with one more record."""

    def __init__(self, aggregations: Mapping[str, Aggregation], values: WholeValues) -> None:
        super().__init__(aggregations, partial(create_accumulator, values=values))
        self.uses_members = any(each.uses_members for each in self.accumulators)
        self.add: Callable[[State, Any, int, Any, bytes], State] = self._define(
            "add(state, value, timestamp, members, scope)",
            [
                f"size, header, {self._slots} = state",
                *self._generate_steps([each.add_source for each in self.accumulators]),
                "if not size:",
                f"    size = len(encode_state(({self._slots}))) + {self._spare_bytes}",
                f"return size, header, {self._slots}",
            ],
        )
        types = "".join(
            f"type(operand) if type(operand := {_fill_template(source, index)}) is not Boxed "
            "else get_boxed_type(operand), "
            for index, each in enumerate(self.accumulators)
            if (source := each.operand_source)
        )
        # States whose types are equal can be merged. It is None if all states can.
        self.get_types: Callable[[State], tuple[object, ...]] | None = None
        if types:
            body = [f"_, _, {self._slots} = state", f"return {types}"]
            self.get_types = self._define("get_types(state)", body)

    def merge(self, earlier: State, later: State) -> State:
        """The result has the header of `earlier`."""
        slots = zip(self.accumulators, earlier[FIRST_SLOT:], later[FIRST_SLOT:], strict=True)
        return (
            earlier[0] + later[0],
            earlier[1],
            *[
                other if one is None else one if other is None else accumulator.merge(one, other)
                for accumulator, one, other in slots
            ],
        )


class RetractingProgram(_Program[Retractable]):
    """`prepare(value)` returns a record's contribution. The header is the count of records."""

    def __init__(self, aggregations: Mapping[str, Aggregation], values: WholeValues) -> None:
        super().__init__(aggregations, partial(create_retractable, values=values))
        self.depends_on_order = any(each.depends_on_order for each in self.accumulators)
        self.prepare: Callable[[Any], Sequence[Any]] = self._define(
            "prepare(value)",
            [
                f"{self._slots.replace(',', ' =')} operand = None",
                *self._generate_steps([each.prepare_source for each in self.accumulators]),
                f"return {self._slots}",
            ],
        )

    def update(
        self, state: State, contribution: Sequence[Any], sign: int, order: Order, members: Members
    ) -> State:
        """Add the contribution if `sign` is 1, and remove it if it is -1."""
        slots = zip(self.accumulators, state[FIRST_SLOT:], contribution, strict=True)
        return (
            state[0],
            state[1] + sign,
            *[
                slot if operand is None else accumulator.update(slot, operand, sign, order, members)
                for accumulator, slot, operand in slots
            ],
        )

    def complete(self, state: State, members: Members) -> State:
        """Return the state from which `get_result` can be computed."""
        slots = zip(self.accumulators, state[FIRST_SLOT:], strict=True)
        completed = [accumulator.complete(slot, members) for accumulator, slot in slots]
        return (len(encode_state(completed)) + 24, state[1], *completed)
