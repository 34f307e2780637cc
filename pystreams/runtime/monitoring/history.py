"""A worker's recent rates and lag."""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

INTERVAL_SECONDS = 2
_HISTORY_SECONDS = 300
_RATE_WINDOW_SECONDS = 6

# By metric name and label.
type Counters = Mapping[str, Mapping[str, float]]


class HistoryPoint(msgspec.Struct):
    """The rates are in records per second, over the interval that ends at `time`."""

    time: float  # on the monotonic clock of the status' `taken_at`
    input_rate: float
    output_rate: float
    rejected_rate: float
    group_lag: int | None


class _Reading(NamedTuple):
    time: float
    counters: Counters


class History:
    """One thread calls `add`. The other methods are safe from any thread."""

    def __init__(self, now: float) -> None:
        reading_count = _RATE_WINDOW_SECONDS // INTERVAL_SECONDS + 1
        self._readings = deque([_Reading(now, {})], maxlen=reading_count)
        self._points: deque[HistoryPoint] = deque(maxlen=_HISTORY_SECONDS // INTERVAL_SECONDS)

    def add(self, now: float, counters: Counters, group_lag: int | None) -> None:
        rates = _compute_rates(self._readings[-1], _Reading(now, counters))
        totals = (sum(rates[name].values()) for name in ("input", "output", "rejected_records"))
        input_rate, output_rate, rejected_rate = (round(total, 2) for total in totals)
        self._points.append(HistoryPoint(now, input_rate, output_rate, rejected_rate, group_lag))
        self._readings.append(_Reading(now, counters))

    def get_points(self) -> list[HistoryPoint]:
        return list(self._points.copy())

    def get_rates(self, now: float, counters: Counters) -> dict[str, dict[str, float]]:
        """Return each counter's increase per second over the last few seconds."""
        return _compute_rates(self._readings[0], _Reading(now, counters))


def _compute_rates(earlier: _Reading, later: _Reading) -> dict[str, dict[str, float]]:
    seconds = max(later.time - earlier.time, 1e-9)
    return {
        name: {
            label: (count - earlier.counters.get(name, {}).get(label, 0)) / seconds
            for label, count in counts.items()
        }
        for name, counts in later.counters.items()
    }
