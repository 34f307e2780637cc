"""Every operator and serde through the test driver, at two sizes: `python -m benchmarks.driver`."""

import argparse
import statistics
from contextlib import nullcontext
from time import perf_counter

from benchmarks.driver_cases import CASES, START_MS, Case, build_topology
from pystreams.testing import TopologyTestDriver


def measure_seconds(case: Case, count: int, *, in_backlog: bool = True) -> float:
    """Return the seconds to build, start, pipe `count` records, process them and close."""
    records = list(case.generate_input(count))
    start_time = perf_counter()
    with TopologyTestDriver(build_topology(case)) as driver:
        pipes = {topic: driver.input(topic).pipe for topic in {record[0] for record in records}}
        with driver.backlog() if in_backlog else nullcontext():
            for index, (topic, key, value) in enumerate(records):
                pipes[topic](key, value, timestamp=START_MS + index)
    return perf_counter() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.driver", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: {', '.join(CASES)}")
    parser.add_argument("--records", type=int, default=200_000, help="in the larger backlog")
    arguments = parser.parse_args()
    large_count, small_count, piped_count = (
        max(arguments.records // divisor, 2) for divisor in (1, 10, 100)
    )
    backlogs = f"Backlog of {small_count:,} | Backlog of {large_count:,}"
    print(f"| Case | First record | One by one | {backlogs} |")
    print("|---|---|---|---|---|")
    for name in arguments.cases or CASES:
        case = CASES[name]
        startup_seconds = statistics.median(measure_seconds(case, 1) for _ in range(9))
        rates = [piped_count / measure_seconds(case, piped_count, in_backlog=False)]
        rates += [count / measure_seconds(case, count) for count in (small_count, large_count)]
        cells = [
            name,
            f"{startup_seconds * 1000:.1f} ms",
            *(f"{rate / 1000:.1f}k/s" for rate in rates),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
