"""A step that maps many values in one call.

Results are forwarded in the input's order, between input records: whenever `max_size` values are
pending, and before each commit. An app that has caught up commits at once, so no batch waits.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from pystreams.operators.base import Forward, Operator, OperatorBinding, Origin, is_record_error
from pystreams.operators.copying import copy_value
from pystreams.record import Headers

MAX_BATCH_SIZE = 1_000_000
# The methods by which the arrays of numpy, pandas, PyTorch, Arrow and Polars become Python values.
_LIST_METHODS = ("to_pylist", "tolist", "to_list")


class _PendingRecord(NamedTuple):
    key: Any
    value: Any
    timestamp: int
    headers: Headers
    origin: Origin


class _PendingRecords(list[_PendingRecord]):
    def undo(self, removed: Sequence[_PendingRecord] | None, _: None) -> None:
        if removed is None:
            self.pop()
        else:
            self[:0] = removed


@dataclass(frozen=True)
class BatchStep(Operator):
    mapper: Callable[[list[Any]], Any]
    max_size: int
    # Map each value within its input record, so that no other record or branch overtakes it.
    is_inline: bool = False

    def bind(self, binding: OperatorBinding) -> Forward:
        task, forward, max_size = binding.task, binding.forward, self.max_size
        pending = _PendingRecords()

        def forward_result(record: _PendingRecord, result: Any, error: Exception | None) -> None:
            if error is not None:
                raise error
            # Copied, because results may share an object, and an outage repeats the batch.
            forward(copy_value(record.key), copy_value(result), record.timestamp, record.headers)

        def forward_batch() -> bool:
            if not pending:
                return False
            records = pending[:max_size]
            del pending[:max_size]
            task.undo.append((pending, records, None))
            for record, (result, error) in zip(records, self._map_or_bisect(records), strict=True):
                action = partial(forward_result, record, result, error)
                task.resume(binding.name, record.origin, action)
            return True

        def forward_full_batches() -> None:
            if len(pending) >= max_size:
                forward_batch()
            if len(pending) >= max_size:
                task.defer(forward_full_batches, holds_time=False)

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            pending.append(_PendingRecord(key, value, timestamp, headers, task.get_origin()))
            task.undo.append((pending, None, None))
            if len(pending) == max_size:
                task.defer(forward_full_batches, holds_time=False)

        def process_inline(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            forward(key, self._map_values([value])[0], timestamp, headers)

        if self.is_inline:
            return process_inline
        task.before_commit(forward_batch)
        return process

    def _map_or_bisect(
        self, records: list[_PendingRecord]
    ) -> Iterator[tuple[Any, Exception | None]]:
        """Yield each record's result, or the error that the mapper raises for it alone."""
        try:
            results = self._map_values([copy_value(record.value) for record in records])
        except Exception as error:
            if not is_record_error(error):
                raise
            failure = error
        else:
            yield from ((result, None) for result in results)
            return
        if len(records) == 1:
            yield None, failure
            return
        middle = len(records) // 2
        yield from self._map_or_bisect(records[:middle])
        yield from self._map_or_bisect(records[middle:])

    def _map_values(self, values: list[Any]) -> list[Any]:
        value_count = len(values)  # the mapper may change the list
        results = _convert_to_list(self.mapper(values))
        if len(results) != value_count:
            raise ValueError(
                f"map_values_batch's mapper returned {len(results)} results for {value_count} "
                "values; it must return one for each, in the same order"
            )
        return results


def _convert_to_list(results: Any) -> list[Any]:
    for name in _LIST_METHODS:
        if hasattr(results, name):
            results = getattr(results, name)()
            break
    # Iterating these would give characters, keys or column names, or another order.
    is_ambiguous = isinstance(results, str | bytes | Mapping | Set) or hasattr(results, "columns")
    if is_ambiguous or not hasattr(results, "__iter__"):
        raise TypeError(
            "map_values_batch's mapper must return a list or an array with one result for each "
            f"value, not a {type(results).__name__}"
        )
    return list(results)
