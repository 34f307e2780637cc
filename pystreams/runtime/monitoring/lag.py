"""Measures lag against the brokers, without depending on the task thread."""

import asyncio
import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec

from pystreams.errors import StreamsError
from pystreams.record import TopicPartition
from pystreams.runtime.snapshot import WorkerSnapshot
from pystreams.runtime.worker_context import WorkerContext
from pystreams.topology.layout import TaskId

_TIMEOUT_SECONDS = 1


class InputStatus(msgspec.Struct):
    source: str
    topic: str
    partition: int
    # Both are None if they depend on a broker that does not answer.
    position: int | None
    lag: int | None


class _Offsets(NamedTuple):
    ends: Mapping[TopicPartition, int] = {}
    committed: Mapping[TopicPartition, int] = {}


def measure_lag(
    snapshot: WorkerSnapshot, task_ids: Collection[TaskId]
) -> dict[TaskId, list[InputStatus]]:
    """A task that does not run here is at its committed offsets. Blocks for a second at most."""
    inputs = {task_id: snapshot.context.layout.get_inputs(task_id) for task_id in task_ids}
    partitions = {partition for sources in inputs.values() for partition in sources}
    offsets = _fetch_offsets(
        snapshot.context, partitions, partitions - _get_positions(snapshot).keys()
    )
    # Read after the end offsets, or records that arrive meanwhile would count as lag.
    positions = {**offsets.committed, **_get_positions(snapshot)}

    def describe(partition: TopicPartition, source: str) -> InputStatus:
        position, end = positions.get(partition), offsets.ends.get(partition)
        lag = None if position is None or end is None else max(end - position, 0)
        return InputStatus(source, *partition, position, lag)

    return {
        task_id: [describe(*item) for item in sources.items()]
        for task_id, sources in inputs.items()
    }


def sum_lag(inputs: Collection[InputStatus]) -> int | None:
    """Return None if any part is unknown, since a partial sum would look like progress."""
    lags = [each.lag for each in inputs if each.lag is not None]
    return sum(lags) if inputs and len(lags) == len(inputs) else None


def _get_positions(snapshot: WorkerSnapshot) -> dict[TopicPartition, int]:
    by_task = snapshot.get_input_positions().values()
    return {each.partition: each.offset for inputs in by_task for each in inputs}


def _fetch_offsets(
    worker: WorkerContext,
    partitions: Collection[TopicPartition],
    unpositioned: Collection[TopicPartition],
) -> _Offsets:
    """Return what the brokers answer in time."""
    transport, group = worker.transport, worker.config.application_id
    offsets, answered = _Offsets(), threading.Event()

    async def fetch_ends() -> None:
        nonlocal offsets
        # High watermarks, so that records behind an open transaction count.
        ends = await transport.list_offsets(partitions, "end")
        offsets = offsets._replace(ends=ends)

    async def fetch_committed() -> None:
        nonlocal offsets
        if not unpositioned:
            return
        entries = await transport.fetch_committed_offsets(group, unpositioned, stable=False)
        committed = {partition: entry.offset for partition, entry in entries.items()}
        if uncommitted := [partition for partition in unpositioned if partition not in entries]:
            committed |= await transport.list_offsets(uncommitted, "start")
        offsets = offsets._replace(committed=committed)

    async def fetch_both() -> None:
        await asyncio.gather(fetch_ends(), fetch_committed(), return_exceptions=True)
        answered.set()

    if partitions:
        with suppress(StreamsError):  # the connection has been closed
            job = transport.start(fetch_both())
            answered.wait(_TIMEOUT_SECONDS)
            job.cancel()
    return offsets
