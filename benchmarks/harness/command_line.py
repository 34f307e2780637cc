"""The options and the main function that the side-by-side benchmarks share."""

import argparse
import signal
from collections.abc import Callable
from contextlib import ExitStack
from math import inf
from pathlib import Path

from benchmarks.harness.results import Results


def add_common_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--max-minutes", type=float, default=inf, help="start no trial after this long")
    add("--json", type=Path, metavar="FILE", help="save results here; run only those it lacks")
    add("--rerun", action="store_true", help="discard the selected trials' saved results first")
    add("--bootstrap-servers", help="use this broker and the input topics that it has")
    add("--report", type=Path, metavar="FILE", help="print the results of a --json file")
    add("--publish", type=Path, metavar="FILE", help="write a --json file into the docs")


def run_command(
    arguments: argparse.Namespace,
    run_trials: Callable[[argparse.Namespace, ExitStack], int],
    format_results: Callable[[Results], str],
    publish_results: Callable[[Results], None],
) -> int:
    """Handle --report or --publish, or else run the trials. Return the exit status."""
    if arguments.report:
        print(format_results(Results.load(arguments.report)))
        return 0
    if arguments.publish:
        publish_results(Results.load(arguments.publish))
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        return run_trials(arguments, stack)
