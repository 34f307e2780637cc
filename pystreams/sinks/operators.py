"""The nodes that connect a topology to a `Sink`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from pystreams.operators.base import OUT_OF_ORDER, Operator, OperatorBinding, Step, Update
from pystreams.operators.value_getters import ValueGetter
from pystreams.record import Headers
from pystreams.sinks.base import Sink


@dataclass(frozen=True)
class ExternalSink(Operator):
    """The only child of an internal source. The runtime passes it batches in a `SinkTask`."""

    factory: Callable[[], Sink]
    max_batch_size: int
    label: str  # names the destination in diagrams
    database: str | None = None  # of `to_sql`; foreign keys may link the tables of one database
    is_mirror: bool = False  # a record replaces the earlier ones of its key

    def bind(self, binding: OperatorBinding) -> Step:
        def refuse_record(*_: object) -> NoReturn:
            raise AssertionError(f"{binding.name} takes batches, not single records")

        return refuse_record


@dataclass(frozen=True)
class TableChanges(Operator):
    """A table's updates as a stream, without those that only add to a versioned row's history."""

    view: ValueGetter  # from which a new mirror is filled
    is_windowed: bool
    # If only closed windows are rows: their aggregate's store, and its windows' `closes_after`.
    closing: tuple[str, int] | None

    def bind(self, binding: OperatorBinding) -> Update:
        forward = binding.forward

        def process(key: Any, old: Any, new: Any, timestamp: int, headers: Headers) -> None:
            if old is not OUT_OF_ORDER:
                forward(key, new, timestamp, headers)

        return process
