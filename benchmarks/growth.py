"""Compare the CPU time for n and for 10 n records on RocksDB, on inputs that invite scans."""

import argparse
import gc
import sys
import tempfile
import time
from itertools import batched
from math import inf
from statistics import fmean

from benchmarks.growth_shapes import SHAPES, Shape
from pystreams import StreamsBuilder
from pystreams.testing import TopologyTestDriver

START_MS = 1_704_067_200_000
RECORDS_PER_COMMIT = 50
MAX_RATIO = 12
ROUND_COUNT = 3
# The larger run is abandoned at this ratio, since a quadratic cost could take hours.
ABORT_RATIO = 25


def measure_cpu_seconds(
    shape: Shape, record_count: int, settings: dict[str, int], max_seconds: float = inf
) -> float:
    """Return the CPU time of processing, or inf once it exceeds `max_seconds`."""
    builder = StreamsBuilder()
    result, records = shape(builder, record_count)
    result.to("out")
    gc.collect()

    with (
        tempfile.TemporaryDirectory() as state_directory,
        TopologyTestDriver(builder.build(), state_dir=state_directory, **settings) as driver,
    ):
        inputs = {topic: driver.input(topic) for topic in {record[0] for record in records}}
        start_seconds = time.process_time()
        for batch in batched(records, RECORDS_PER_COMMIT, strict=False):
            with driver.backlog():
                for topic, key, value, elapsed_ms in batch:
                    inputs[topic].pipe(key, value, timestamp=START_MS + elapsed_ms)
            if time.process_time() - start_seconds > max_seconds:
                return inf
        cpu_seconds = time.process_time() - start_seconds
        if not driver.output("out").read():
            raise RuntimeError(f"{shape.__name__} wrote nothing for {record_count} records")
    return cpu_seconds


def compare_sizes(shape: Shape, small_count: int, settings: dict[str, int]) -> tuple[float, float]:
    """Return both CPU times of the round with the median ratio. A machine's speed drifts, so each
    larger run is compared with the mean of the smaller runs just before and after it."""

    def measure_small() -> float:
        return fmean(measure_cpu_seconds(shape, small_count, settings) for _ in range(2))

    measure_cpu_seconds(shape, small_count, settings)  # a warm-up
    rounds, before = [], measure_small()
    for _ in range(ROUND_COUNT):
        large_seconds = measure_cpu_seconds(shape, 10 * small_count, settings, ABORT_RATIO * before)
        after = measure_small()
        rounds.append(((before + after) / 2, large_seconds))
        before = after
    return sorted(rounds, key=lambda times: times[1] / times[0])[ROUND_COUNT // 2]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    add = parser.add_argument
    add("shapes", nargs="*", choices=SHAPES, metavar="SHAPE", help="%(choices)s; default: all")
    add("--records", type=int, default=6000, help="n (default: %(default)s)")
    add("--cache-bytes", type=int, help="default: pystreams' default")
    arguments = parser.parse_args()
    settings = {} if arguments.cache_bytes is None else {"cache_bytes": arguments.cache_bytes}
    small_count, large_count = arguments.records, 10 * arguments.records
    print(f"| Shape | {small_count:,} records | {large_count:,} records | Ratio | Target |")
    print("|---|---|---|---|---|")
    miss_count = 0
    for name in arguments.shapes or SHAPES:
        shape = SHAPES[name]
        small_seconds, large_seconds = compare_sizes(shape, small_count, settings)
        ratio = large_seconds / small_seconds
        figures = f"{large_seconds:.2f} s | {ratio:.1f}" if ratio < inf else f"| over {ABORT_RATIO}"
        verdict = "met" if ratio <= MAX_RATIO else "**missed**"
        print(f"| `{name}` | {small_seconds:.3f} s | {figures} | {verdict} |", flush=True)
        miss_count += ratio > MAX_RATIO
    return int(miss_count > 0)


if __name__ == "__main__":
    sys.exit(main())
