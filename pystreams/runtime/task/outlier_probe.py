"""Keeps a bad record's future timestamp from holding back its partition.

Inputs are merged by timestamp, so on a backlog the other inputs would run ahead to that timestamp
before the record is rejected, and the records after it would be late. The stateless operators are
therefore tried on a copy of each outlier. If they raise, its timestamp does not count for the
order. Only the real run rejects a record.
"""

from bisect import bisect_left
from itertools import accumulate
from typing import Any

from pystreams.durations import END_OF_TIME, NO_TIME
from pystreams.names import get_changelog_topic
from pystreams.operators import stateless
from pystreams.operators.base import (
    EncodedValue,
    Forward,
    OperatorBinding,
    TaskContext,
    is_record_error,
)
from pystreams.operators.copying import copy_value, create_fork, discard_record
from pystreams.operators.delayed_join import DelayedJoin
from pystreams.operators.source_sink import Sink
from pystreams.operators.stream_joins import StreamJoinSide
from pystreams.record import Headers
from pystreams.runtime.task.record_batch import RecordBatch
from pystreams.runtime.worker_context import WorkerContext
from pystreams.serdes import Bytes
from pystreams.state.values import ValueCodec
from pystreams.topology.graph import Node
from pystreams.topology.plan import Plan

_MAX_TOLERANCE = 1000  # ms


class OutlierProbe:
    def __init__(self, run_operators: Forward, tolerance: int) -> None:
        """An outlier is more than `tolerance` ms ahead of all earlier records and a later one."""
        self._run_operators, self._tolerance = run_operators, tolerance

    def discard_bad_timestamps(self, batch: RecordBatch, highest: int, has_more: bool) -> None:
        """`highest` is the highest timestamp before the batch. If the partition `has_more`
        records, the next one may be older than the batch's last."""
        timestamps, tolerance = batch.timestamps, self._tolerance
        newest_from = batch.order_times[-1] - tolerance if has_more else END_OF_TIME
        if batch.order_times is timestamps:  # they are in order
            first = bisect_left(timestamps, newest_from)
            highest = max(highest, timestamps[first - 1]) if first else highest
            lowest_from = timestamps
        else:
            valid = (END_OF_TIME if time == NO_TIME else time for time in reversed(timestamps))
            first, lowest_from = 0, list(accumulate(valid, min))[::-1]
        for index in range(first, len(timestamps)):
            time = timestamps[index]
            may_precede_older = time >= newest_from or time - lowest_from[index] > tolerance
            is_outlier = may_precede_older and time - highest > tolerance
            if is_outlier and self._is_bad_record(batch, index):
                batch.discard_timestamp(index)
            elif time > highest:
                highest = time

    def _is_bad_record(self, batch: RecordBatch, index: int) -> bool:
        *_, key, value, timestamp, headers = next(batch.get_rows(index, index + 1))
        try:
            self._run_operators(copy_value(key), copy_value(value), timestamp, [*headers])
        except Exception as error:
            return is_record_error(error)
        return False


def create_outlier_probe(
    worker: WorkerContext, task: TaskContext, source: str, input_count: int
) -> OutlierProbe | None:
    """Return None unless bad records are skipped, and the source is merged with another input."""
    plan = worker.plan
    if not task.skips_bad_records or source in plan.writers:
        return None
    if input_count == 1 and not any(source in plan.upstream[s] for s in worker.timing.ordered):
        return None
    joins = (n.operator for n in plan.order if isinstance(n.operator, StreamJoinSide | DelayedJoin))
    tolerance = min([_MAX_TOLERANCE, *(join.grace for join in joins)])
    return OutlierProbe(_bind_probe(plan, task, plan.graph.nodes[source]), tolerance)


def _bind_probe(plan: Plan, task: TaskContext, node: Node) -> Any:
    """Bind the operators up to the first that has state. `peek` and `foreach` are left out."""
    operator = node.operator
    if isinstance(operator, StreamJoinSide | DelayedJoin):
        return _bind_join_check(plan, task, operator)
    children = plan.children[node.name]
    if isinstance(operator, Sink):
        children = [plan.graph.nodes[s] for s, sinks in plan.writers.items() if node.name in sinks]
    elif not (operator.is_pure or isinstance(operator, stateless.Peek)):
        return discard_record
    steps = {child.name: _bind_probe(plan, task, child) for child in children}
    forward = create_fork([(step, False) for step in steps.values()], updates=False)
    if not operator.is_pure:
        return forward
    no_bytes = EncodedValue(Bytes())
    return operator.bind(
        OperatorBinding(node.name, task, (), forward, steps, discard_record, False, None, no_bytes)
    )


def _bind_join_check(plan: Plan, task: TaskContext, join: StreamJoinSide | DelayedJoin) -> Forward:
    """Return a step that raises if the join cannot serialize a value for its store."""
    if isinstance(join, DelayedJoin):
        store = join.buffer
    else:
        store = (join.left if join.takes_left else join.right).store
    changelog = get_changelog_topic(task.application_id, store)
    values = ValueCodec(plan.graph.stores[store].values, changelog)

    def encode_value(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
        values.to_stored(value)

    return encode_value
