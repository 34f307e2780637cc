"""memory and disk of windows and joins over a run of 100 times their retention"""

from datetime import timedelta

from benchmarks.harness.process import read_memory_mib
from benchmarks.scale.disk import measure_disk_mib
from pystreams import HoppingWindows, JoinWindows, SessionWindows, SlidingWindows, TumblingWindows

DEFAULT_SIZE, SIZE_HELP = 18_000, "records in each period of retention"
PERIOD_COUNT = 100
_PERIOD_MS = 60_000
_START_MS = 1_704_067_200_000


def build_all_window_types(builder, name):
    """No store retains an entry for more than _PERIOD_MS."""
    half_period = timedelta(milliseconds=_PERIOD_MS // 2)
    stream = builder.stream(f"{name}.in")
    grouped = stream.group_by_key()
    tumbling = grouped.windowed_by(TumblingWindows(half_period, grace=half_period)).count(
        store="tumbling"
    )
    tumbling.suppress("window_closes").to_stream().select_key(lambda window, _: window.key).to(
        f"{name}.out"
    )
    grouped.windowed_by(HoppingWindows(half_period, half_period / 2, grace=half_period)).count(
        store="hopping"
    )
    grouped.windowed_by(SlidingWindows(half_period / 2, grace=half_period)).count(store="sliding")
    grouped.windowed_by(SessionWindows(half_period / 2, grace=half_period)).count(store="sessions")
    others = builder.stream(f"{name}.other")
    stream.outer_join(
        others,
        lambda *_: 1,
        windows=JoinWindows(half_period / 2, half_period / 2, grace=half_period),
    )


def run_measurement(fixture, size):
    """No key recurs, so any entry that does not expire accumulates."""
    fixture.create(fixture.other, partitions=4)
    app, samples = fixture.spawn(build_all_window_types, before=()), []
    for period in range(PERIOD_COUNT):
        numbers = range(period * size, (period + 1) * size)
        records = [(f"key{n // 2}", n, _START_MS + n * _PERIOD_MS // size) for n in numbers]
        fixture.client.send(fixture.other, records[::4])
        fixture.send(records)
        fixture.await_processed(app)
        samples.append((read_memory_mib(app.pid), measure_disk_mib(fixture.directory / "a")))
        if len(samples) == PERIOD_COUNT // 5:
            memory, disk = map(max, zip(*samples, strict=True))
            yield f"to period {period + 1}: at most {memory:.0f} MiB resident, {disk:.0f} on disk"
            samples.clear()
    closed_count = sum(total for _, total in fixture.read_output())
    assert (PERIOD_COUNT - 2) * size <= closed_count <= PERIOD_COUNT * size
