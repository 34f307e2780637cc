"""Inject faults into three instances of an app, and compare its results with a model."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from tests.faults.catalog import FAULTS
from tests.faults.run import Round, run_round, schedule_rounds
from tests.servers.maven import CACHE


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--faults", type=int, default=500, help="fault count (default: 500)")
    parser.add_argument("--seed", type=int, default=1, help="of the faults and the input")
    parser.add_argument(
        "--jobs",
        type=int,
        default=3,
        help="concurrent rounds, each on its own cluster (default: 3)",
    )
    parser.add_argument(
        "--rounds", type=int, nargs="+", metavar="INDEX", help="run only these rounds, from 0"
    )
    parser.add_argument("--only", nargs="+", choices=FAULTS, metavar="FAULT", help=" ".join(FAULTS))
    parser.add_argument(
        "--commit-interval",
        type=float,
        default=1.5,
        metavar="SECONDS",
        help="between an instance's commits. Lower values need more CPU (default: 1.5)",
    )
    parser.add_argument("--no-fencing", action="store_true", help="show that the check then fails")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    schedule = schedule_rounds(arguments.faults, arguments.seed)
    if arguments.only:
        schedule = [Round(arguments.only, str(arguments.seed), arguments.seed % 2)]
    rounds = {index: schedule[index] for index in arguments.rounds or range(len(schedule))}
    directory, started_at = Path(tempfile.mkdtemp(prefix="faults-")), time.monotonic()
    print(f"Logs are kept in {directory} if a round fails.", flush=True)
    # Instances restart hundreds of times, so they need a bytecode cache in any environment.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(CACHE / "bytecode")
    failures = []
    options = {"fencing": not arguments.no_fencing, "commit_interval": arguments.commit_interval}
    with ProcessPoolExecutor(arguments.jobs) as executor:
        try:
            futures = {
                executor.submit(run_round, item, directory / f"round-{index}", **options): index
                for index, item in rounds.items()
            }
            for future in as_completed(futures):
                index, error = futures[future], future.exception()
                lines = ["".join(traceback.format_exception(error))] if error else future.result()
                if not lines:
                    print(f"round {index}: {len(rounds[index].faults)} faults passed", flush=True)
                for line in lines:
                    failures.append(f"round {index}: {line}")
                    print(failures[-1], flush=True)
        except KeyboardInterrupt:
            executor.kill_workers()  # brokers and instances exit when their stdin closes
            raise
    if failures:
        sys.exit(f"Failed. Logs are in {directory}.")
    shutil.rmtree(directory)
    fault_count = sum(len(item.faults) for item in rounds.values())
    seconds = time.monotonic() - started_at
    print(f"{fault_count} faults in {seconds:.0f} s: nothing lost or duplicated, and no hang.")


if __name__ == "__main__":
    main()
