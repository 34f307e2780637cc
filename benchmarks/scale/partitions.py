"""how long a worker with many partitions takes to start and to rebalance"""

import time

from benchmarks.harness.process import read_peak_memory_mib
from tests.cluster.topologies import word_count
from tests.helpers import wait_until

DEFAULT_SIZE, SIZE_HELP = 200, "partitions; the word count has two tasks for each"


def run_measurement(fixture, size):
    def start_instance(name):
        return fixture.spawn(word_count, name, before=())

    def time_rebalance(apps, start_time):
        task_counts = [2 * size // len(apps)] * len(apps)
        wait_until(
            lambda: fixture.list_partition_counts() == task_counts, "a balanced assignment", *apps
        )
        wait_until(lambda: all(app.state == "running" for app in apps), "all to run", *apps)
        return f"{time.monotonic() - start_time:.1f} s"

    def process_input(*apps):
        fixture.send((str(n), f"word{n} word{n + 1}".encode()) for n in range(0, 100_000, 2))
        fixture.await_processed(*apps)

    fixture.create(partitions=size)
    start_time, one = time.monotonic(), start_instance("a")
    yield f"first start, which creates the topics: {time_rebalance([one], start_time)}"
    process_input(one)
    yield f"peak memory after 100,000 keys: {read_peak_memory_mib(one.pid):.0f} MiB"
    one.stop()
    start_time, one = time.monotonic(), start_instance("a")
    yield f"restart: {time_rebalance([one], start_time)}"
    start_time, other = time.monotonic(), start_instance("b")
    yield f"a second instance starts and takes half: {time_rebalance([one, other], start_time)}"
    process_input(one, other)
    start_time = time.monotonic()
    other.stop()
    yield f"it stops, and the first takes all: {time_rebalance([one], start_time)}"
    process_input(one)
    assert fixture.read_counts() == {f"word{n}": 3 for n in range(100_000)}
