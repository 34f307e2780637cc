"""a worker's peak memory for one key's exact distinct count"""

import time

from benchmarks.harness.process import read_peak_memory_mib
from benchmarks.scale.disk import measure_disk_mib
from benchmarks.scale.memory import KEYS_PER_RECORD, generate_keys
from pystreams import aggregations
from tests.helpers import wait_until

DEFAULT_SIZE, SIZE_HELP = 10_000_000, "distinct values; a tenth of them come twice"
_TIMEOUT_SECONDS = 3600


def build_distinct_count(builder, name):
    values = builder.stream(f"{name}.in").flat_map_values(generate_keys).group_by_key()
    rows = values.agg(total=aggregations.count(), distinct=aggregations.count_distinct(str))
    rows.to_stream().filter(lambda _, row: row["total"] % KEYS_PER_RECORD == 0).to(f"{name}.out")


def run_measurement(fixture, size):
    fixture.create(partitions=1)
    starts = range(0, size, KEYS_PER_RECORD)
    inputs = [*starts, *starts[::10]]
    fixture.send(("all", start) for start in inputs)
    app, start_time = fixture.spawn(build_distinct_count, before=()), time.monotonic()
    wait_until(
        lambda: fixture.sum_committed_offsets() == len(inputs),
        "the input's end",
        app,
        timeout=_TIMEOUT_SECONDS,
    )
    peak_mib, seconds = read_peak_memory_mib(app.pid), time.monotonic() - start_time
    app.stop()
    _, row = fixture.read_output()[-1]
    assert row["distinct"] == len(starts) * KEYS_PER_RECORD, row
    yield (
        f"{row['distinct']:,} distinct of {row['total']:,} values in {seconds:.0f} s: peak "
        f"{peak_mib:.0f} MiB resident, {measure_disk_mib(fixture.directory / 'a'):.0f} MiB on disk"
    )
