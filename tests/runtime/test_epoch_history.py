"""Finding where an input diverges from a log that lacks its last leader epochs."""

import asyncio
import random
from types import SimpleNamespace

import pytest

from pystreams.record import TopicPartition
from pystreams.runtime.task.epoch_history import EpochHistory, find_common_epoch_ends

PARTITION = TopicPartition("in", 0)


def build_log(rng, prefix, epochs):
    """A log is the list of its records' leader epochs."""
    return prefix + [epoch for epoch in epochs for _ in range(rng.randint(1, 9))]


def create_transport(log):
    async def find_truncations(positions):
        offset, _, epoch = positions[PARTITION]
        end = sum(each <= epoch for each in log) if epoch in log else 0
        return {PARTITION: end} if end < offset else {}

    return SimpleNamespace(find_truncations=find_truncations)


@pytest.mark.parametrize("seed", range(50))
def test_the_divergence_is_found_through_commits_and_restarts(seed):
    rng = random.Random(seed)
    processed = build_log(rng, [], [0, 2, 3, 6])
    kept = processed[: rng.randint(1, len(processed))]
    # The new leader may have records of the last common epoch that the application never saw.
    elected = build_log(rng, kept + kept[-1:] * rng.randrange(3), [9])

    def get_leader_epoch(offset):
        return processed[offset - 1] if offset else -1

    history = EpochHistory([], -1, 0)
    for offset in [*sorted(rng.sample(range(len(processed)), 3)), len(processed)]:
        ends = history.advance(offset, get_leader_epoch)
        if rng.random() < 0.5:
            history = EpochHistory(ends, get_leader_epoch(offset), offset)
    assert ends == [(epoch, sum(each <= epoch for each in processed)) for epoch in (0, 2, 3)]
    ends = [*ends, (6, len(processed))]
    common = asyncio.run(find_common_epoch_ends(create_transport(elected), PARTITION, ends))
    assert common[-1][1] == sum(map(int.__eq__, processed, elected, strict=False))


def test_no_offset_is_guessed_without_a_common_epoch():
    transport = create_transport([0, 0, 9])
    assert asyncio.run(find_common_epoch_ends(transport, PARTITION, [(2, 5), (3, 8)])) == []
