"""what an app with no input costs"""

import time
from datetime import timedelta

from benchmarks.harness.process import read_cpu_seconds
from pystreams import TumblingWindows

DEFAULT_SIZE, SIZE_HELP = 30, "seconds to measure"


def build_repartitioned_windows(builder, name):
    """It polls its upstream tasks' progress, so no topology has more to do while idle."""
    windows = TumblingWindows(timedelta(minutes=1), grace=timedelta(0))
    grouped = builder.stream(f"{name}.in").group_by(lambda key, value: value)
    counts = grouped.windowed_by(windows, emit="final").count(store="counts")
    counts.to_stream().to(f"{name}.out")


def run_measurement(fixture, size):
    def sum_end_offsets():
        return sum(
            fixture.client.get_end_offsets(
                *fixture.client.list_topics(fixture.name), "__consumer_offsets"
            ).values()
        )

    fixture.create(partitions=4)
    fixture.send((str(number), f"word{number}") for number in range(1000))
    app = fixture.spawn(build_repartitioned_windows, before=())
    app.await_running()
    fixture.await_processed(app)
    time.sleep(3)
    initial_offset_sum, initial_cpu_seconds = sum_end_offsets(), read_cpu_seconds(app.pid)
    time.sleep(size)
    cpu_utilization = (read_cpu_seconds(app.pid) - initial_cpu_seconds) / size
    written_count = sum_end_offsets() - initial_offset_sum
    yield f"{cpu_utilization:.1%} of a core, {written_count} records or offsets written"
