"""The event time of a task that takes over keys from other tasks."""

from collections.abc import Collection, Sequence

import msgspec

from pystreams.durations import NO_TIME
from pystreams.runtime.offset_metadata import OffsetMetadata


def merge_clocks(base: OffsetMetadata, predecessors: Collection[OffsetMetadata]) -> OffsetMetadata:
    """Each clock gets the highest timestamp that any predecessor has seen, but their lowest time,
    so that no record is late that would not have been."""
    clocks = {}
    for key in {key for predecessor in predecessors for key in predecessor.clocks}:
        values = [predecessor.clocks.get(key, (NO_TIME, NO_TIME)) for predecessor in predecessors]
        clocks[key] = max(seen for seen, _ in values), min(time for _, time in values)
    sink_order_times = {
        key: max(predecessor.sink_order_times.get(key, NO_TIME) for predecessor in predecessors)
        for key in {key for predecessor in predecessors for key in predecessor.sink_order_times}
    }
    mirror_cursors = {
        key: min(predecessor.mirror_cursors.get(key, b"") for predecessor in predecessors)
        for key in {key for predecessor in predecessors for key in predecessor.mirror_cursors}
    }
    return msgspec.structs.replace(
        base,
        clocks=clocks,
        sink_order_times=sink_order_times,
        has_merged_clocks=True,
        mirror_cursors=mirror_cursors,
    )


def merge_progress(
    predecessors: Sequence[OffsetMetadata], *, is_repartition: bool
) -> OffsetMetadata:
    """Return the metadata of a partition that holds the unread records of `predecessors`."""
    timestamps = [predecessor.max_timestamp for predecessor in predecessors]
    return OffsetMetadata(
        # For a source topic, this is also a lower bound of the records to come.
        max_timestamp=max(timestamps) if is_repartition else min(timestamps),
        watermark=min(predecessor.watermark for predecessor in predecessors),
        progress=min(predecessor.progress for predecessor in predecessors),
        order_time=min(predecessor.order_progress for predecessor in predecessors),
        is_flushed=all(predecessor.is_flushed for predecessor in predecessors),
        has_format_1_records=any(predecessor.has_format_1_records for predecessor in predecessors),
        tables=next(
            (predecessor.tables for predecessor in predecessors if predecessor.tables is not None),
            None,
        ),
    )
