"""Where an input's earlier leader epochs ended, to find the offset at which two logs diverge.

After an unclean election, the new leader may have no record of the epoch of the committed offset.
It can then be asked only about the epochs before it.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence

from pystreams.record import TopicPartition
from pystreams.transport.protocol import NO_LEADER_EPOCH, OffsetAndMetadata, Transport

type EpochEnd = tuple[int, int]  # a leader epoch, and the offset after its last processed record

_MAX_EPOCH_COUNT = 4


class EpochHistory:
    def __init__(self, ends: Sequence[EpochEnd], leader_epoch: int, offset: int) -> None:
        self._ends = [(epoch, end) for epoch, end in ends if end <= offset]
        self._leader_epoch, self._offset = leader_epoch, offset

    def advance(self, offset: int, get_leader_epoch: Callable[[int], int]) -> list[EpochEnd]:
        """Return the ends of the last epochs before that of `offset`, oldest first."""
        while get_leader_epoch(offset) > self._leader_epoch and offset > self._offset:
            offsets = range(self._offset + 1, offset + 1)
            end = self._offset + bisect_right(offsets, self._leader_epoch, key=get_leader_epoch)
            if self._leader_epoch != NO_LEADER_EPOCH:
                self._ends = [*self._ends, (self._leader_epoch, end)][-_MAX_EPOCH_COUNT:]
            self._leader_epoch, self._offset = get_leader_epoch(end + 1), end + 1
        self._offset = max(offset, self._offset)
        return self._ends


async def find_common_epoch_ends(
    transport: Transport, partition: TopicPartition, ends: Sequence[EpochEnd]
) -> list[EpochEnd]:
    """Return the part of `ends` that the log still has. Its last offset is where they diverge."""
    for index, (epoch, end) in reversed(list(enumerate(ends))):
        position = {partition: OffsetAndMetadata(end, "", epoch)}
        if common_end := (await transport.find_truncations(position)).get(partition, end):
            return [*ends[:index], (epoch, common_end)]
    return []
