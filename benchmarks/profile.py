"""Print the CPU time per input record and the peak memory of pystreams on an existing broker."""

import argparse
import os
import shlex
import shutil
import signal
import tempfile
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from benchmarks.harness.broker import Broker
from benchmarks.harness.process import read_cpu_seconds, read_peak_memory_mib
from benchmarks.harness.progress import track_progress
from benchmarks.harness.systems import SYSTEMS
from benchmarks.harness.trial import Environment, Trial
from benchmarks.harness.validation import validate_output
from benchmarks.harness.workloads import WORKLOADS

TIMED_WORKLOADS = [name for name, each in WORKLOADS.items() if each.measurement == "throughput"]
TOP_FRAME_COUNT = 25


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.profile", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="+", choices=TIMED_WORKLOADS, metavar="WORKLOAD", help="%(choices)s")
    add("--records", type=int, default=300_000, help="number of orders (default: %(default)s)")
    add("--cache-bytes", type=int, help="override the workload's cache_bytes")
    add(
        "--bootstrap-servers",
        default=os.environ.get("PYSTREAMS_TEST_KAFKA"),
        help="default: $PYSTREAMS_TEST_KAFKA",
    )
    add("--validate", action="store_true", help="also compare the output with its model")
    profilers = parser.add_mutually_exclusive_group()
    profilers.add_argument(
        "--top", choices=["functions", "lines"], help="print py-spy's most sampled frames"
    )
    profilers.add_argument(
        "--profiler", default="", metavar="COMMAND", help="start the app behind this command"
    )
    arguments = parser.parse_args()
    if not arguments.bootstrap_servers:
        parser.error("set --bootstrap-servers or PYSTREAMS_TEST_KAFKA")
    if arguments.top and not shutil.which("py-spy"):
        parser.error("--top requires py-spy on the PATH")
    if arguments.records < 1000:
        parser.error("--records must be at least 1000")
    return arguments


def profile_trial(trial: Trial, launcher: list[str]) -> None:
    with trial.run_app(launcher=launcher) as app:
        match = app.wait_for_log(r"^running (\d+) (\S+)$")
        pid, startup_cpu_seconds = int(match[1]), float(match[2])
        try:
            progress = track_progress(trial, [app])
            cpu_seconds = read_cpu_seconds(pid) - startup_cpu_seconds
            peak_mib = read_peak_memory_mib(pid)
        finally:
            if launcher:  # a profiler writes its output once its child has exited
                os.kill(pid, signal.SIGTERM)
                app.wait_for_exit()
    print(
        f"{trial.workload.name}: {cpu_seconds / trial.record_count * 1e6:.2f} µs of CPU per record "
        f"({trial.record_count / cpu_seconds / 1000:.0f}k per CPU second), "
        f"peak {peak_mib:.0f} MiB, {trial.record_count:,} records, "
        f"{len(progress.input_samples)} commits observed",
        flush=True,
    )


def print_top_frames(stack_file: Path) -> None:
    self_counts, total_counts = Counter(), Counter()
    for line in stack_file.read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        if stack and "_find_and_load" not in stack:  # imports are start-up
            frames = stack.split(";")
            self_counts[frames[-1]] += int(count)
            total_counts.update(dict.fromkeys(frames, int(count)))
    sample_count = self_counts.total()
    print(f"  self  total  ({sample_count} samples that held the GIL)")
    for frame, count in self_counts.most_common(TOP_FRAME_COUNT):
        print(f"{count / sample_count:6.1%} {total_counts[frame] / sample_count:6.1%}  {frame}")


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="profile-")))
        environment = Environment(Broker(arguments.bootstrap_servers), directory)
        if "avro" in arguments.workloads:
            environment.start_registry(stack)
        launcher, stack_file = shlex.split(arguments.profiler), directory / "stacks.txt"
        if arguments.top:
            launcher = ["py-spy", "record", "--gil", "--nonblocking", "--rate", "250"]
            launcher += ["--function"] if arguments.top == "functions" else []
            launcher += ["--format", "raw", "--output", str(stack_file), "--"]
        for name in arguments.workloads:
            workload = WORKLOADS[name]
            if arguments.cache_bytes is not None:
                workload = replace(workload, cache_bytes=arguments.cache_bytes)
            with Trial(environment, workload, SYSTEMS["pystreams"], arguments.records) as trial:
                profile_trial(trial, launcher)
                if arguments.validate:
                    output = trial.broker.read_topic(trial.output_topic)
                    print(validate_output(workload.topology, trial.inputs, output, trial.window_ms))
            if arguments.top:
                print_top_frames(stack_file)


if __name__ == "__main__":
    main()
