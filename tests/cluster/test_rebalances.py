"""Rebalances stall only the tasks that move, or whose worker is blocked."""

import asyncio
import itertools
import threading
from collections import Counter
from functools import partial

import pytest

from pystreams.partitioning import murmur2
from pystreams.runtime.process import runner
from pystreams.transport.kafka.membership import KafkaMembership
from tests.cluster.thread import await_balanced_assignment
from tests.cluster.topologies import count
from tests.helpers import DEADLINE, wait_until

PARTITION_COUNT = 6


def find_key(partition):
    keys = (f"k{n}" for n in itertools.count())
    return next(key for key in keys if murmur2(key.encode(), PARTITION_COUNT) == partition)


def list_keys(app):
    return [find_key(task.partition) for task in app.tasks]


class BlockingCount:
    """A count whose function blocks on its first record with the value "block"."""

    def __init__(self):
        self.is_blocked, self.is_released = threading.Event(), threading.Event()

    def __call__(self, builder, name):
        grouped = builder.stream(f"{name}.in").peek(self._block).group_by_key()
        grouped.count(store="counts").to_stream().to(f"{name}.out")

    def _block(self, key, value):
        if value == "block" and not self.is_blocked.is_set():
            self.is_blocked.set()
            self.is_released.wait(DEADLINE)


@pytest.fixture
def blocking_count(fixture):
    topology = BlockingCount()
    yield topology
    topology.is_released.set()


def test_a_blocked_worker_stalls_only_its_own_tasks(fixture, blocking_count):
    fixture.create(partitions=PARTITION_COUNT)
    blocked, healthy = fixture.start(blocking_count), fixture.start(blocking_count, "b")
    await_balanced_assignment(blocked, healthy)
    blocked_key = list_keys(blocked)[0]
    fixture.send([(blocked_key, "block")])
    assert blocking_count.is_blocked.wait(DEADLINE)
    joining = fixture.start(blocking_count, "c")
    wait_until(lambda: len(joining.tasks) == 1 and len(healthy.tasks) == 2, "a task to move")
    keys = list_keys(healthy) + list_keys(joining)
    fixture.send([(key, 1) for key in keys])
    assert sorted(fixture.await_output(3, healthy, joining)) == sorted((key, 1) for key in keys)
    blocking_count.is_released.set()
    await_balanced_assignment(blocked, healthy, joining)
    fixture.await_processed(blocked)
    assert fixture.read_counts() == Counter([*keys, blocked_key])
    assert blocked.sum_counter("commits", "failed") == 0


def test_a_worker_that_stays_blocked_loses_its_tasks_and_is_fenced(
    fixture, blocking_count, monkeypatch
):
    monkeypatch.setattr(runner, "RuntimeIntervals", partial(runner.RuntimeIntervals, max_blocked=1))
    fixture.create(partitions=PARTITION_COUNT)
    blocked = fixture.start(blocking_count).await_state()
    fixture.send([("key", "block")])
    assert blocking_count.is_blocked.wait(DEADLINE)
    successor = fixture.start(blocking_count, "b")
    assert fixture.await_output(1, successor) == [("key", 1)]
    blocking_count.is_released.set()
    wait_until(lambda: blocked.sum_counter("commits", "failed"), "its commit to fail", blocked)
    assert fixture.read_counts() == {"key": 1}


@pytest.mark.parametrize("guarantee", ["exactly_once", "at_least_once"])
def test_a_commit_continues_in_the_next_generation(fixture, monkeypatch, guarantee):
    fixture.create(partitions=PARTITION_COUNT)
    staying = fixture.start(count, processing_guarantee=guarantee).await_state()
    has_joined, may_sync = threading.Event(), threading.Event()
    send_sync_group = KafkaMembership._send_sync_group

    async def delay_sync_group(membership, *arguments):
        has_joined.set()  # the broker has ended the last generation
        await asyncio.to_thread(may_sync.wait, DEADLINE)
        return await send_sync_group(membership, *arguments)

    monkeypatch.setattr(KafkaMembership, "_send_sync_group", delay_sync_group)
    joining = fixture.start(count, "b", processing_guarantee=guarantee)
    assert has_joined.wait(DEADLINE)
    keys = [find_key(partition) for partition in range(PARTITION_COUNT)]
    fixture.send([(key, 1) for key in keys])
    wait_until(
        lambda: any(fixture.client.get_end_offsets(fixture.sink).values()), "output", staying
    )
    assert fixture.sum_committed_offsets() == 0
    may_sync.set()
    await_balanced_assignment(staying, joining)
    fixture.await_processed(staying, joining)
    assert fixture.read_counts() == Counter(keys)
    assert staying.sum_counter("commits", "failed") == 0
