"""Stream operators that keep nothing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from pystreams.operators.base import Forward, Operator, OperatorBinding, Step
from pystreams.operators.copying import IMMUTABLE, copy_value
from pystreams.operators.read_only_functions import is_read_only
from pystreams.operators.side_effects import SideEffectLog
from pystreams.read_fields import Fields, find_read_fields, merge_fields
from pystreams.record import Headers
from pystreams.state.spec import StoreSpecs

KeyValueFunction = Callable[[Any, Any], Any]


class PassThrough(Operator):
    """A merge, or a branch of a split."""

    is_pure = forwards_values = keeps_keys = True

    def find_read_fields(self, stores: StoreSpecs) -> Fields:
        return frozenset()

    def bind(self, binding: OperatorBinding) -> Step:
        return binding.forward


@dataclass(frozen=True)
class Filter(Operator):
    predicate: KeyValueFunction

    is_pure = forwards_values = True

    @property
    def keeps_value_bytes(self) -> bool:
        return is_read_only(self.predicate)

    def find_read_fields(self, stores: StoreSpecs) -> Fields:
        return find_read_fields(self.predicate, 1)

    def bind(self, binding: OperatorBinding) -> Forward:
        predicate, forward = self.predicate, binding.forward

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            if predicate(key, value):
                forward(key, value, timestamp, headers)

        return process


@dataclass(frozen=True)
class Map(Operator):
    mapper: KeyValueFunction

    is_pure = True

    def find_read_fields(self, stores: StoreSpecs) -> Fields:
        return find_read_fields(self.mapper, 1)

    def bind(self, binding: OperatorBinding) -> Forward:
        mapper, forward = self.mapper, binding.forward

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            pair = mapper(key, value)
            key, value = pair if type(pair) is tuple and len(pair) == 2 else check_pair(pair)
            forward(key, value, timestamp, headers)

        return process


@dataclass(frozen=True)
class MapValues(Operator):
    mapper: Callable[[Any], Any]

    is_pure = keeps_keys = True

    def find_read_fields(self, stores: StoreSpecs) -> Fields:
        return find_read_fields(self.mapper, 0)

    def bind(self, binding: OperatorBinding) -> Forward:
        mapper, forward = self.mapper, binding.forward

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            forward(key, mapper(value), timestamp, headers)

        return process


@dataclass(frozen=True)
class MapValuesWithKey(Operator):
    mapper: KeyValueFunction

    is_pure = keeps_keys = True

    def find_read_fields(self, stores: StoreSpecs) -> Fields:
        return find_read_fields(self.mapper, 1)

    def bind(self, binding: OperatorBinding) -> Forward:
        mapper, forward = self.mapper, binding.forward

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            forward(key, mapper(copy_value(key), value), timestamp, headers)

        return process


@dataclass(frozen=True)
class SelectKey(Operator):
    mapper: KeyValueFunction

    is_pure = forwards_values = True

    @property
    def keeps_value_bytes(self) -> bool:
        return is_read_only(self.mapper)

    def find_read_fields(self, stores: StoreSpecs) -> Fields:
        return find_read_fields(self.mapper, 1)

    def bind(self, binding: OperatorBinding) -> Forward:
        mapper, forward = self.mapper, binding.forward

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            forward(mapper(key, value), value, timestamp, headers)

        return process


@dataclass(frozen=True)
class FlatMap(Operator):
    mapper: KeyValueFunction

    is_pure = True

    def find_read_fields(self, stores: StoreSpecs) -> Fields:
        return find_read_fields(self.mapper, 1)

    def bind(self, binding: OperatorBinding) -> Forward:
        mapper, forward = self.mapper, binding.forward

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            for pair in _check_iterable(mapper(key, value)):
                # The results often share one value under several keys.
                new_key, new_value = check_pair(pair)
                forward(copy_value(new_key), copy_value(new_value), timestamp, headers)

        return process


@dataclass(frozen=True)
class FlatMapValues(Operator):
    mapper: Callable[[Any], Any]

    is_pure = True

    def find_read_fields(self, stores: StoreSpecs) -> Fields:
        return find_read_fields(self.mapper, 0)

    def bind(self, binding: OperatorBinding) -> Forward:
        mapper, forward = self.mapper, binding.forward

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            is_key_immutable = type(key) in IMMUTABLE
            for part in _check_iterable(mapper(value)):
                own_part = part if type(part) in IMMUTABLE else copy_value(part)
                forward(key if is_key_immutable else copy_value(key), own_part, timestamp, headers)

        return process


@dataclass(frozen=True)
class Peek(Operator):
    action: KeyValueFunction

    keeps_keys = True

    def bind(self, binding: OperatorBinding) -> Forward:
        action, forward = self.action, binding.forward
        calls = SideEffectLog(binding.task) if binding.task.can_retry_records else None

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            if calls is None or calls.should_run(key, timestamp):
                action(key, value)
            forward(key, value, timestamp, headers)

        return process


@dataclass(frozen=True)
class Split(Operator):
    """Its children, in order, are the branches."""

    predicates: tuple[KeyValueFunction, ...]

    is_pure = forwards_values = True

    def find_read_fields(self, stores: StoreSpecs) -> Fields:
        return merge_fields(*(find_read_fields(each, 1) for each in self.predicates))

    def bind(self, binding: OperatorBinding) -> Forward:
        branches = list(zip(self.predicates, binding.children.values(), strict=True))

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            for predicate, branch in branches:
                if predicate(copy_value(key), copy_value(value)):
                    branch(key, value, timestamp, headers)
                    return

        return process


def check_pair(result: Any) -> tuple[Any, Any]:
    # Unpacking alone would take a two-letter string, or a dict of two fields, for a pair.
    if isinstance(result, (tuple, list)) and len(result) == 2:
        return result  # type: ignore[return-value]
    raise TypeError(f"the mapper must give a (key, value) pair, not a {type(result).__name__}")


def _check_iterable(result: Any) -> Iterable[Any]:
    if result is None:
        raise TypeError("the mapper must give an iterable; give [] for no results")
    return result  # type: ignore[no-any-return]
