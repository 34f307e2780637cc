"""Chooses the order of a round of time slices, to keep event-time skew between tasks small."""

from collections.abc import Collection
from typing import NamedTuple

from pystreams.durations import END_OF_TIME, NO_TIME
from pystreams.runtime.task.stream_task import StreamTask

# A task with a backlog in a repartition topic gets up to this many time slices in a row, so that
# earlier stages do not run ahead of it. The limit keeps a slow stage from starving them.
MAX_SLICES_PER_ROUND = 4


class ScheduledTask(NamedTuple):
    task: StreamTask
    is_ahead: bool  # it must not process records in this round
    slice_count: int = 0  # that it has had in this round


def schedule_round(
    tasks: Collection[StreamTask], aligned_sub_topologies: Collection[int]
) -> list[ScheduledTask]:
    """In an aligned sub-topology, a task stays within one time slice of the sibling that is
    furthest behind, since its output could only wait in a reorder buffer."""
    head_times = {
        task: head_time
        for task in tasks
        if task.id.sub_topology in aligned_sub_topologies
        and (head_time := task.inputs.head_time) is not None
    }
    lowest: dict[int, int] = {}
    for task, head_time in head_times.items():
        if task.is_runnable:
            number = task.id.sub_topology
            lowest[number] = min(lowest.get(number, END_OF_TIME), head_time)
    return [
        ScheduledTask(
            task,
            min(head_times.get(task, NO_TIME), task.last_slice_start_time)
            > lowest.get(task.id.sub_topology, END_OF_TIME),
        )
        for task in sorted(tasks, key=lambda task: head_times.get(task, END_OF_TIME))
    ]
