"""Run pystreams and its peers on the same Kafka topics, validate their output, and print tables."""

import argparse
import gc
import os
import signal
import sys
import time
from contextlib import ExitStack, suppress

from benchmarks import report
from benchmarks.harness.command_line import add_common_arguments, run_command
from benchmarks.harness.environment import create_environment, install_systems
from benchmarks.harness.process import REPOSITORY_ROOT
from benchmarks.harness.results import Results
from benchmarks.harness.rounds import TrialRunner, plan_trials
from benchmarks.harness.systems import SYSTEMS, get_kafka_version
from benchmarks.harness.trial import Environment
from benchmarks.harness.workloads import DEFAULT_RECORD_COUNT, WORKLOAD_GROUPS, WORKLOADS, Workload


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    names = [*WORKLOAD_GROUPS, *WORKLOADS]
    add("workloads", nargs="*", choices=names, metavar="WORKLOAD", help="%(choices)s; default: all")
    add("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS), help="default: all")
    add("--runs", type=int, default=3, help="number of rounds (default: %(default)s)")
    add("--records", type=int, default=DEFAULT_RECORD_COUNT, help="default: %(default)s orders")
    add(
        "--stop-after",
        nargs="+",
        type=parse_time_limits,
        default=[],
        metavar="[SYSTEM=]SECONDS",
        help="stop a system this long after its first commit",
    )
    add("--serve", action="store_true", help="start a broker, load the input topics, and wait")
    add_common_arguments(parser)
    arguments = parser.parse_args()
    if arguments.records < 30_000 or arguments.runs < 1:
        parser.error("--records must be at least 30000, and --runs at least 1")
    return arguments


def parse_time_limits(text: str) -> dict[str, float]:
    system, _, seconds = text.rpartition("=")
    if system and system not in SYSTEMS:
        raise argparse.ArgumentTypeError(f"unknown system {system!r}")
    return dict.fromkeys([system] if system else SYSTEMS, float(seconds))


def select_workloads(names: list[str]) -> list[Workload]:
    groups = (WORKLOAD_GROUPS.get(name) or [WORKLOADS[name]] for name in names or WORKLOADS)
    return list({workload.name: workload for group in groups for workload in group}.values())


def serve_inputs(environment: Environment, workloads: list[Workload], record_count: int) -> None:
    for workload in workloads:
        with ExitStack() as stack:
            if workload.topology == "avro":
                environment.start_registry(stack)
            if workload.measurement != "latency":
                order_count = record_count // workload.record_divisor
                for dataset in workload.get_inputs(order_count, environment.schema_id).values():
                    environment.broker.load_dataset(dataset)
    os.sync()  # or the kernel writes the topics back during a trial
    print(f"Kafka {get_kafka_version()} is ready.", file=sys.stderr)
    print(f"--bootstrap-servers {environment.broker.bootstrap_servers}", flush=True)
    with suppress(KeyboardInterrupt):
        signal.pause()


def load_results(arguments: argparse.Namespace, workloads: list[Workload]) -> Results:
    """Return the saved results, without the selected trials that failed or are to be rerun."""
    if not (arguments.json and arguments.json.exists()):
        return Results(arguments.records)
    results = Results.load(arguments.json)
    if results.order_count != arguments.records:
        sys.exit(f"{arguments.json} has results for --records {results.order_count}.")
    for workload in workloads:
        for system in arguments.systems:
            for trial in results.select_trials(workload.name, system):
                if arguments.rerun or "error" in trial:
                    results.trials.remove(trial)
    return results


def publish_results(results: Results) -> None:
    from benchmarks.chart import draw_chart  # importing matplotlib takes a second

    page = REPOSITORY_ROOT / "docs/benchmarks.md"
    image = "![Records a second, by workload and system](benchmarks.svg)"
    draw_chart(results, page.with_suffix(".svg"))
    report.replace_results_block(page, f"{image}\n\n{report.format_results(results)}")
    report.replace_results_block(REPOSITORY_ROOT / "README.md", report.format_headline(results))


def run_benchmarks(arguments: argparse.Namespace, stack: ExitStack) -> int:
    gc.disable()  # a collection during a trial would count as latency
    deadline = time.monotonic() + 60 * arguments.max_minutes
    workloads = select_workloads(arguments.workloads)
    systems = [SYSTEMS[name] for name in arguments.systems]
    results = load_results(arguments, workloads)
    results.environment |= install_systems(systems)
    environment = create_environment(arguments.bootstrap_servers, stack)
    if arguments.serve:
        serve_inputs(environment, workloads, arguments.records)
        return 0
    time_limits = {name: system.time_limit_seconds for name, system in SYSTEMS.items()}
    for limits in arguments.stop_after:
        time_limits |= limits
    runner = TrialRunner(environment, arguments.records, time_limits, stack)
    with suppress(KeyboardInterrupt):
        for planned in plan_trials(results, workloads, systems, arguments.runs):
            if time.monotonic() > deadline:
                break
            results.trials.append(runner.run_trial(planned))
            if arguments.json:
                results.save(arguments.json)
            print(report.format_trial(results.trials[-1]), file=sys.stderr, flush=True)
            gc.collect()
    print(report.format_results(results))
    return int(any("error" in trial for trial in results.trials))


if __name__ == "__main__":
    sys.exit(run_command(parse_arguments(), run_benchmarks, report.format_results, publish_results))
