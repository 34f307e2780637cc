"""Start-up and runs on files, as whole processes: `python -m benchmarks.command`."""

import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from benchmarks.driver_cases import CASES, build_topology, generate_orders

topology = build_topology(CASES["group_by and count"])

_ROW_COUNTS = (100_000, 1_000_000)
_STARTUP_ARGUMENTS = {
    "python alone": ["-c", "pass"],
    "import pystreams": ["-c", "import pystreams"],
    "from pystreams import KafkaStreams, StreamsBuilder": [
        "-c",
        "from pystreams import KafkaStreams, StreamsBuilder",
    ],
    "pystreams --help": ["-m", "pystreams", "--help"],
}


def run_python(*arguments: object) -> tuple[float, float]:
    """Return the elapsed seconds and the peak resident MiB."""
    start_time = perf_counter()
    command, devnull = [sys.executable, *map(str, arguments)], subprocess.DEVNULL
    with subprocess.Popen(command, stdout=devnull, stderr=devnull) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} exited with wait status {status}")
    return perf_counter() - start_time, usage.ru_maxrss / 1024


def write_input(path: Path, count: int) -> None:
    rows = (order for _, _, order in generate_orders(count))
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, ["item", "qty"])
            writer.writeheader()
            writer.writerows(rows)
        else:
            file.writelines(f"{json.dumps(row)}\n" for row in rows)


def main() -> None:
    for label, arguments in _STARTUP_ARGUMENTS.items():
        seconds = statistics.median(run_python(*arguments)[0] for _ in range(5))
        print(f"{label}: {seconds * 1000:.0f} ms")
    with tempfile.TemporaryDirectory() as input_directory:
        for path in (Path(input_directory, "orders.jsonl"), Path(input_directory, "orders.csv")):
            for count in _ROW_COUNTS:
                write_input(path, count)
                seconds, peak_mib = run_python(
                    "-m", "pystreams", "run", "benchmarks.command", "--input", path
                )
                print(
                    f"{path.name}, {count:,} rows: {count / seconds / 1000:.0f}k/s, "
                    f"{peak_mib:.0f} MiB"
                )


if __name__ == "__main__":
    main()
