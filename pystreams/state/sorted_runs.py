"""Distinct keys as sorted lists, none so long that sorting it would keep queries waiting."""

import heapq
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from pystreams.request_priority import REQUEST_PRIORITY
from pystreams.state import layers

type Runs = list[list[bytes]]

_SAMPLES_PER_PAGE = 32


def extend_runs(runs: Runs, keys: Iterable[bytes]) -> Runs:
    """Return a new list, as a query may be reading the old one."""
    runs, remaining, max_length = runs.copy(), iter(keys), 2 * layers.STEP_SIZE
    while batch := list(islice(remaining, max_length)):
        while runs and len(runs[-1]) <= min(2 * len(batch), max_length - len(batch)):
            batch = runs.pop() + batch
        runs.append(sorted(batch))
    return runs


def scan_runs(runs: Runs, low: bytes, high: bytes | None, reverse: bool) -> Iterator[bytes]:
    """Yield the keys in [low, high)."""
    slices = []
    for run in runs:
        if run[-1] >= low and (high is None or run[0] < high):
            stop = len(run) if high is None else bisect_left(run, high)
            indexes = range(bisect_left(run, low) if low else 0, stop)
            slices.append(map(run.__getitem__, reversed(indexes) if reverse else indexes))
    return iter(heapq.merge(*slices, reverse=reverse))


def merge_into_pages(runs: Runs) -> Iterator[list[bytes]]:
    """Yield all keys in order, as lists of about `STEP_SIZE`."""
    sample_count = min(layers.STEP_SIZE, _SAMPLES_PER_PAGE)
    stride = layers.STEP_SIZE // sample_count
    samples = sorted(chain.from_iterable([run[::stride] for run in runs]))
    starts = [0] * len(runs)
    for bound in [*samples[sample_count::sample_count], None]:
        page: list[bytes] = []
        for index, run in enumerate(runs):
            stop = len(run) if bound is None else bisect_left(run, bound, starts[index])
            page += run[starts[index] : stop]
            starts[index] = stop
        page.sort()
        yield page
        REQUEST_PRIORITY.wait_for_requests()
