"""Computes records per second from samples of progress."""

from itertools import pairwise
from math import inf

WARM_UP_FRACTION = 0.3
LONG_WARM_UP_FRACTION = 0.6
MIN_SAMPLE_COUNT = 3
MERGE_INTERVAL_SECONDS = 0.25
Sample = tuple[float, float]  # seconds, records processed


class TooFewSamplesError(Exception):
    pass


def merge_samples(samples: list[Sample]) -> list[Sample]:
    """Keep the last sample of each burst: a commit reaches its partitions at different times."""
    merged: list[Sample] = []
    burst_end_time = -inf
    for sample in samples:
        if sample[0] < burst_end_time:
            merged[-1] = sample
        else:
            merged.append(sample)
            burst_end_time = sample[0] + MERGE_INTERVAL_SECONDS
    return merged


def compute_steady_rate(samples: list[Sample], warm_up_fraction: float = WARM_UP_FRACTION) -> float:
    """Return the rate from `warm_up_fraction` of the records, interpolated, to the last sample."""
    end_time, total_count = samples[-1]
    start_time, start_count = samples[0]
    warm_up_count = warm_up_fraction * total_count
    for (earlier_time, earlier_count), (later_time, later_count) in pairwise(samples):
        if earlier_count < warm_up_count <= later_count:
            fraction = (warm_up_count - earlier_count) / (later_count - earlier_count)
            start_time = earlier_time + fraction * (later_time - earlier_time)
            start_count = warm_up_count
    if start_count >= total_count:
        raise TooFewSamplesError("one commit covered all records; increase --records")
    return (total_count - start_count) / (end_time - start_time)


def compute_peer_rate(samples: list[Sample]) -> float:
    """Return the best steady rate after either warm-up, with or without the last sample.

    A JVM may still be compiling after the short warm-up, and a system that commits on a timer may
    be idle for most of its last commit interval.
    """
    if len(samples) < MIN_SAMPLE_COUNT:
        return compute_steady_rate(samples)
    return max(
        compute_steady_rate(selected_samples, warm_up_fraction)
        for selected_samples in (samples, samples[:-1])
        for warm_up_fraction in (WARM_UP_FRACTION, LONG_WARM_UP_FRACTION)
    )
