"""Stateless operators whose function takes the whole `Record`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pystreams.operators.base import Forward, Operator, OperatorBinding
from pystreams.operators.copying import copy_value
from pystreams.operators.processor import validate_headers
from pystreams.record import Headers, Record


@dataclass(frozen=True)
class MapValuesWithRecord(Operator):
    mapper: Callable[[Record], Any]

    def bind(self, binding: OperatorBinding) -> Forward:
        mapper, forward, create_record = self.mapper, binding.forward, binding.task.current_record

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            record = create_record(copy_value(key), value, timestamp, list(headers))
            forward(key, mapper(record), timestamp, headers)

        return process


@dataclass(frozen=True)
class SetHeaders(Operator):
    mapper: Callable[[Record], Any]

    def bind(self, binding: OperatorBinding) -> Forward:
        mapper, forward, create_record = self.mapper, binding.forward, binding.task.current_record

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            result = mapper(create_record(copy_value(key), value, timestamp, list(headers)))
            if result is None:
                raise TypeError("set_headers' mapper returned None; return [] for no headers")
            forward(key, value, timestamp, validate_headers(result))

        return process
