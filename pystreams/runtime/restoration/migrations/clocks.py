"""The event time of tasks that have exchanged keys."""

from collections.abc import Collection, Mapping

import msgspec

from pystreams.durations import NO_TIME
from pystreams.record import TopicPartition
from pystreams.runtime.offset_metadata import OffsetMetadata, get_clock_key
from pystreams.runtime.worker_context import WorkerContext


def merge_event_times(
    worker: WorkerContext,
    moved_topics: Collection[str],
    committed: Mapping[TopicPartition, OffsetMetadata],
) -> dict[TopicPartition, OffsetMetadata]:
    """Any task may now hold any key, so each gets the lowest time and watermark of them all, which
    makes no record late, and the highest timestamps seen. The result merges to itself."""
    layout, merged = worker.layout, dict(committed)
    for sub_topology in worker.plan.partitioned:
        moved = {s for s in sub_topology.sources if layout.repartitions.get(s) in moved_topics}
        tasks = [
            layout.get_inputs(t) for t in layout.tasks if t.sub_topology == sub_topology.number
        ]
        planned = worker.timing.clocks[sub_topology.number]
        keys = [get_clock_key(name) for name, clock in planned.items() if clock.sources & moved]
        saved = [[committed[p] for p, s in inputs.items() if s in moved] for inputs in tasks]
        clocks = {key: _merge_clock(key, keys, [each for each in saved if each]) for key in keys}
        for inputs in tasks:
            for partition in inputs:
                own = committed[partition]
                merged[partition] = msgspec.structs.replace(own, clocks=own.clocks | clocks)
        for source in moved:
            partitions = layout.get_source_partitions(source)
            siblings = [committed[partition] for partition in partitions]
            for partition in partitions:
                merged[partition] = msgspec.structs.replace(
                    merged[partition],
                    max_timestamp=max(each.max_timestamp for each in siblings),
                    watermark=min(each.watermark for each in siblings),
                    progress=min(each.progress for each in siblings),
                    is_flushed=all(each.is_flushed for each in siblings),
                    has_format_1_records=any(each.has_format_1_records for each in siblings),
                )
    return merged


def _merge_clock(
    key: str, all_keys: list[str], tasks: list[list[OffsetMetadata]]
) -> tuple[int, int]:
    """`tasks` holds the metadata of each task's moved inputs."""

    def get_clock(inputs: list[OffsetMetadata], key: str) -> tuple[int, int]:
        return max(each.clocks.get(key, (NO_TIME, NO_TIME)) for each in inputs)

    def get_safe_time(inputs: list[OffsetMetadata]) -> int:
        if any(get_clock(inputs, other)[0] > NO_TIME for other in all_keys):
            return get_clock(inputs, key)[1]
        return min(each.watermark for each in inputs)  # it has no state, only unread records

    seen, time = map(max, zip(*(get_clock(inputs, key) for inputs in tasks), strict=True))
    return seen, min(time, *map(get_safe_time, tasks))
