"""how long a clean stop of one of two instances pauses output, with a standby"""

import signal
import time

from benchmarks.scale.pauses import measure_longest_pauses
from tests.cluster.topologies import count
from tests.helpers import wait_until

DEFAULT_SIZE, SIZE_HELP = 1_000_000, "keys in the store"
PARTITION_COUNT = 4
STOP_COUNT = 6


def run_measurement(fixture, size):
    def start_instance(name):
        return fixture.spawn(count, name, before=(), num_standby_replicas=1)

    fixture.create(partitions=PARTITION_COUNT)
    apps = {name: start_instance(name) for name in "ab"}
    _wait_for_balanced_assignment(fixture, apps.values())
    fixture.send((f"key{number}", 1) for number in range(size))
    fixture.await_processed(*apps.values())
    for name in "ab" * (STOP_COUNT // 2):
        _wait_for_balanced_assignment(fixture, apps.values())
        yield f"longest pause of a partition: {measure_longest_pause(fixture, apps[name]):.2f} s"
        apps[name] = start_instance(name)
    fixture.await_processed(*apps.values())
    assert len(fixture.read_counts()) == size + PARTITION_COUNT


def measure_longest_pause(fixture, app):
    """Send SIGTERM 2 s into 8 s of input, and time the gaps in the read_committed output."""
    pauses = measure_longest_pauses(
        fixture,
        PARTITION_COUNT,
        lambda: app.send_signal(signal.SIGTERM),
        lambda seconds: seconds > 6,
    )
    assert app.wait() == 0
    return max(pauses.values())


def _wait_for_balanced_assignment(fixture, apps):
    wait_until(
        lambda: fixture.list_partition_counts() == [PARTITION_COUNT // 2] * 2,
        "a balanced assignment",
        *apps,
    )
    time.sleep(5)  # for the standbys to catch up
