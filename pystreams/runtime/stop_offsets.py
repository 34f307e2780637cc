"""The offsets at which a run with `stop_at` ends. All members of the group use the same ones."""

import uuid
from collections.abc import Collection
from datetime import datetime

import msgspec

from pystreams.config import Config
from pystreams.durations import to_epoch_millis
from pystreams.record import TopicPartition
from pystreams.topology.layout import Layout
from pystreams.transport.protocol import Transport


class StopOffsets(msgspec.Struct, frozen=True):
    """Each member proposes these when it joins, and the group's leader chooses one proposal."""

    time: int | None  # `stop_at`, or None for "end"
    closes_windows: bool
    run_id: str
    offsets: dict[str, list[int]] | None  # by topic and partition; None while `time` is ahead
    is_agreed: bool = False


def choose_stop_offsets(proposals: Collection[StopOffsets | None]) -> StopOffsets | None:
    """Return None unless all members have the same `stop_at` and `close_windows`."""
    if len({each and (each.time, each.closes_windows) for each in proposals}) > 1:
        return None
    chosen = min(
        filter(None, proposals),
        key=lambda each: (each.offsets is None, not each.is_agreed, each.run_id),
        default=None,
    )
    return chosen and msgspec.structs.replace(chosen, is_agreed=True)


class StopPoint:
    """A worker's copy of the agreed offsets. Only the task thread sets `agreed`."""

    def __init__(self, config: Config) -> None:
        stop_at = config.stop_at
        self.time = to_epoch_millis(stop_at) if isinstance(stop_at, datetime) else None
        self._closes_windows = config.close_windows
        self.agreed: StopOffsets | None = None

    def get_offset(self, partition: TopicPartition) -> int | None:
        """Return None while it is unknown. A partition that was added later is not read."""
        if self.agreed is None or self.agreed.offsets is None:
            return None
        offsets = self.agreed.offsets.get(partition.topic, [])
        return offsets[partition.partition] if partition.partition < len(offsets) else 0

    def limit_offset(self, partition: TopicPartition, end_offset: int) -> int:
        stop_offset = self.get_offset(partition)
        return end_offset if stop_offset is None else min(stop_offset, end_offset)

    def needs_proposal(self, now: int) -> bool:
        return self.agreed is None or (self.agreed.offsets is None and now > (self.time or 0))

    async def propose(self, transport: Transport, layout: Layout, now: int) -> StopOffsets:
        if self.agreed and not self.needs_proposal(now):
            return self.agreed
        offsets = None
        if now > (self.time or 0):
            partitions = {
                topic: [TopicPartition(topic, n) for n in range(layout.partitions[topic])]
                for topic in (*layout.external, *layout.requeues.values())
            }
            all_partitions = [each for listed in partitions.values() for each in listed]
            stops = await transport.list_offsets(all_partitions, "end")
            if self.time is not None:
                stops |= await transport.find_offsets_by_time(all_partitions, self.time)
            offsets = {topic: [stops[p] for p in listed] for topic, listed in partitions.items()}
        return StopOffsets(self.time, self._closes_windows, uuid.uuid4().hex[:8], offsets)
