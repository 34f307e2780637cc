"""Run Nexmark on pystreams and Flink SQL, validate the results, and print a table."""

import argparse
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from functools import cache

import duckdb

from benchmarks.harness.command_line import add_common_arguments, run_command
from benchmarks.harness.environment import create_environment, install_systems
from benchmarks.harness.process import REPOSITORY_ROOT, TrialError
from benchmarks.harness.rates import TooFewSamplesError
from benchmarks.harness.results import Results, TrialResult
from benchmarks.harness.systems import SYSTEMS
from benchmarks.harness.trial import Environment
from benchmarks.harness.validation import InvalidOutputError
from benchmarks.nexmark import pystreams_runner, report
from benchmarks.nexmark.catalog import QUERIES, Query
from benchmarks.nexmark.flink_runner import FlinkRunner
from benchmarks.nexmark.generator import Events
from benchmarks.nexmark.trial import Trial
from benchmarks.report import replace_results_block

# A system and its settings. Those of the second round run once the first round is complete.
VARIANTS = {
    "pystreams": ("pystreams", "defaults"),
    "suppress": ("pystreams", "suppress"),
    "flink": ("flink", "heap"),
    "flink-rocksdb": ("flink", "rocksdb"),
}
ROUNDS = [("pystreams", "flink"), ("suppress",), ("flink-rocksdb",)]
MIN_EVENT_TIME_SECONDS = 60  # enough for windows to close

get_events = cache(Events)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.nexmark", description=__doc__)
    add = parser.add_argument
    add("queries", nargs="*", choices=QUERIES, metavar="QUERY", help="q0 to q22; default: all")
    add("--systems", nargs="+", choices=VARIANTS, default=list(VARIANTS), help="default: all")
    add("--events", type=int, default=1_000_000, help="default: %(default)s")
    add("--no-pinning", action="store_true", help="check results on a busy machine, on any CPU")
    add_common_arguments(parser)
    arguments = parser.parse_args()
    if not 10_000 <= arguments.events <= 10_000_000:
        parser.error("--events must be from 10000 to 10000000")
    return arguments


def plan_trials(arguments: argparse.Namespace) -> Iterator[tuple[Query, str, str]]:
    for variants in ROUNDS:
        for query in map(QUERIES.get, arguments.queries or QUERIES):
            applies = {"suppress": query.uses_mini_batches, "flink-rocksdb": query.is_stateful}
            for variant in variants:
                if variant in arguments.systems and applies.get(variant, True):
                    yield query, *VARIANTS[variant]


def load_results(arguments: argparse.Namespace) -> Results:
    """Return the saved results, without the selected trials that failed or are to be rerun."""
    if not (arguments.json and arguments.json.exists()):
        return Results(arguments.events)
    results = Results.load(arguments.json)
    if results.order_count != arguments.events:
        sys.exit(f"{arguments.json} has results for --events {results.order_count}.")
    selected = {(query.name, *variant) for query, *variant in plan_trials(arguments)}
    results.trials = [
        trial
        for trial in results.trials
        if get_identity(trial) not in selected or not (arguments.rerun or "error" in trial)
    ]
    return results


def get_identity(trial: TrialResult) -> tuple[str, str, str]:
    return trial["workload"], trial["system"], trial["settings"]


def create_trial(environment: Environment, query: Query, settings: str, event_count: int) -> Trial:
    events_per_second = min(Events.events_per_second, event_count // MIN_EVENT_TIME_SECONDS)
    events = get_events(event_count * query.event_multiplier, events_per_second)
    return Trial(environment, query, events, settings)


def run_trial(trial: Trial, system: str, flink: FlinkRunner) -> TrialResult:
    result = {"workload": trial.query.name, "system": system, "settings": trial.settings}
    start_time = time.monotonic()
    try:
        with trial:
            run = flink.run_trial if system == "flink" else pystreams_runner.run_trial
            result |= run(trial) | {"record_count": trial.record_count}
    except (duckdb.Error, TooFewSamplesError, TrialError, InvalidOutputError) as error:
        result["error"] = str(error)
    return result | {"trial_seconds": time.monotonic() - start_time}


def run_benchmark(arguments: argparse.Namespace, stack: ExitStack) -> int:
    deadline = time.monotonic() + 60 * arguments.max_minutes
    results = load_results(arguments)
    systems = dict.fromkeys(SYSTEMS[VARIANTS[name][0]] for name in arguments.systems)
    results.environment |= install_systems(list(systems))
    environment = create_environment(arguments.bootstrap_servers, stack)
    if arguments.no_pinning:
        environment.app_cpu = environment.broker_cpu = None
    flink = stack.enter_context(closing(FlinkRunner(environment)))
    with suppress(KeyboardInterrupt):
        for query, system, settings in plan_trials(arguments):
            if time.monotonic() > deadline:
                break
            if (query.name, system, settings) in map(get_identity, results.trials):
                continue
            if system == "flink" and not (flink.is_running or arguments.no_pinning):
                # An untimed job warms the JVM up.
                warm_up = create_trial(environment, QUERIES["q0"], "heap", arguments.events)
                run_trial(warm_up, system, flink)
            trial = create_trial(environment, query, settings, arguments.events)
            results.trials.append(run_trial(trial, system, flink))
            if arguments.json:
                results.save(arguments.json)
            print(report.format_trial(results.trials[-1]), file=sys.stderr, flush=True)
    print(report.format_results(results))
    return int(any("error" in trial for trial in results.trials))


def publish_results(results: Results) -> None:
    replace_results_block(REPOSITORY_ROOT / "docs/nexmark.md", report.format_results(results))


if __name__ == "__main__":
    sys.exit(run_command(parse_arguments(), run_benchmark, report.format_results, publish_results))
