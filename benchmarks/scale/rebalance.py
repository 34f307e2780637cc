"""how long the tasks that stay put pause when a third instance joins"""

import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.scale.pauses import measure_longest_pauses
from tests.cluster.topologies import count
from tests.helpers import wait_until

DEFAULT_SIZE, SIZE_HELP = 1_000_000, "keys in the store"
PARTITION_COUNT = 6
JOIN_COUNT = 3
_SETTLE_SECONDS = 2


def run_measurement(fixture, size):
    fixture.create(partitions=PARTITION_COUNT)
    apps = [fixture.spawn(count, name, before=()) for name in "ab"]
    _wait_until_balanced(fixture, apps)
    fixture.send((f"key{number}", 1) for number in range(size))
    fixture.await_processed(*apps)
    for index in range(JOIN_COUNT):
        _wait_until_balanced(fixture, apps)
        yield _measure_join(fixture, apps, f"c{index}")
    fixture.await_processed(*apps)
    assert len(fixture.read_counts()) == size + PARTITION_COUNT


def _measure_join(fixture, apps, name):
    def join():
        joining = fixture.spawn(count, name, before=())
        _wait_until_balanced(fixture, [*apps, joining])
        return joining

    owners_before, jobs = _get_owners(fixture), []
    with ThreadPoolExecutor(1) as executor:
        pauses = measure_longest_pauses(
            fixture,
            PARTITION_COUNT,
            lambda: jobs.append(executor.submit(join)),
            lambda _: jobs[0].done(),
        )
    owners = _get_owners(fixture)
    jobs[0].result().stop()
    stayed = {partition for partition in pauses if owners[partition] == owners_before[partition]}
    stayed_ms, moved_ms = (
        1000 * max(map(pauses.get, partitions)) for partitions in (stayed, pauses.keys() - stayed)
    )
    return (
        f"longest pause of the {len(stayed)} tasks that stayed put: {stayed_ms:.0f} ms; "
        f"of those that moved: {moved_ms:.0f} ms"
    )


def _get_owners(fixture):
    return {
        each.partition: member.member_id
        for member in fixture.client.list_members(fixture.name)
        for each in member.assignment.topic_partitions
    }


def _wait_until_balanced(fixture, apps):
    expected = [PARTITION_COUNT // len(apps)] * len(apps)
    wait_until(lambda: fixture.list_partition_counts() == expected, "a balanced assignment", *apps)
    wait_until(lambda: all(app.state == "running" for app in apps), "all to run", *apps)
    time.sleep(_SETTLE_SECONDS)
