"""What a worker counts and times."""

import logging
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from operator import itemgetter
from time import monotonic
from typing import Literal, NamedTuple

import msgspec

from pystreams.record import Outgoing

log = logging.getLogger("pystreams")


class Metric(NamedTuple):
    kind: Literal["counter", "gauge", "histogram"]
    name: str
    labels: tuple[str, ...]
    meaning: str


# The one list behind the Prometheus page and the table in docs/monitoring.md.
METRICS = [
    Metric("counter", "read_records", ("source",), "Records read, without commit markers."),
    Metric("counter", "read_offsets", ("source",), "Input processed: records and commit markers."),
    Metric(
        "counter",
        "written_records",
        ("sub_topology",),
        "Records written to output, repartition and dead-letter topics.",
    ),
    Metric("counter", "produced_records", ("topic",), "The same records, by topic."),
    Metric("counter", "sink_records", ("operator",), "Records written by `to_sink` and `to_sql`."),
    Metric("counter", "sink_milliseconds", ("operator",), "Time in those sinks' calls."),
    Metric("counter", "late_records", ("operator",), "Records that came after their window."),
    Metric("counter", "rejected_records", ("operator",), "Records skipped or dead-lettered."),
    Metric(
        "counter",
        "stray_keys",
        ("topics",),
        "Sampled keys that two joined topics keep in different partitions, "
        "under `allow_stray_keys`.",
    ),
    Metric("counter", "restored_records", ("store",), "Changelog records replayed."),
    Metric("counter", "commits", ("outcome",), "Commits that succeeded or failed."),
    Metric("counter", "parquet_rotations", ("reason",), "Parquet files finished."),
    Metric("counter", "operator_seconds", ("operator",), "Time in each operator, sampled."),
    Metric("counter", "runtime_seconds", ("activity",), "Time outside operators, sampled."),
    Metric("histogram", "commit_seconds", (), "How long a successful commit took."),
    Metric(
        "histogram",
        "end_to_end_seconds",
        ("sub_topology",),
        "From an output record's timestamp to its commit, sampled once per time slice.",
    ),
    Metric("gauge", "lag_offsets", ("topic", "partition"), "Input that waits to be processed."),
    Metric("gauge", "group_lag_offsets", (), "The same for all workers together, dead ones too."),
    Metric(
        "gauge",
        "restore_remaining_offsets",
        ("store", "partition"),
        "Changelog still to be replayed.",
    ),
    Metric(
        "gauge",
        "watermark_held_seconds",
        ("source", "topic", "partition", "reason"),
        "How long that partition has kept the source's watermark from advancing.",
    ),
    Metric("gauge", "store_entries", ("store", "partition"), "Rows, windows or versions held."),
    Metric("gauge", "store_bytes", ("store", "partition"), "Their size, before compression."),
    Metric("gauge", "tasks", ("role",), "Tasks that are running, restoring or on standby."),
    Metric("gauge", "state", ("state",), "1 for the worker's state, 0 for the others."),
    Metric("gauge", "paused", (), "1 while the instance is paused."),
]
SAMPLED_COUNTERS = ("operator_seconds", "runtime_seconds")  # kept by `StackSampler`
# Upper bounds in seconds. A histogram has one more bucket, for the rest.
BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600)

_WARNING_INTERVAL_SECONDS = 10
_MAX_SAMPLES = 1000
_MAX_MESSAGE_LENGTH = 1000


class Histogram(msgspec.Struct):
    counts: list[int] = msgspec.field(default_factory=lambda: [0] * (len(BUCKETS) + 1))
    sum: float = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKETS, seconds)] += 1
        self.sum += seconds


class _LatencySample(NamedTuple):
    taken_at: float  # on the monotonic clock
    sub_topology: int
    age: float  # in seconds, when it was taken


class RecordWarning(msgspec.Struct):
    """The total of one counter of problem records, and the latest such record."""

    counter: str
    label: str
    count: int
    message: str
    seconds_ago: float


class Metrics:
    """Only the task thread writes. The `get_` methods are safe from any thread."""

    def __init__(self) -> None:
        self.counters: Counter[tuple[str, str]] = Counter()
        self.dead_letter_topics: set[str] = set()
        self._histograms: defaultdict[tuple[str, str], Histogram] = defaultdict(Histogram)
        self._uncommitted: deque[_LatencySample] = deque(maxlen=_MAX_SAMPLES)
        self._next_log_at: dict[tuple[str, str], float] = {}
        self._last_warnings: dict[tuple[str, str], tuple[float, str, tuple[object, ...]]] = {}

    def increment(self, name: str, label: str, amount: int = 1) -> None:
        self.counters[name, label] += amount

    def record_outputs(
        self, sub_topology: int, records: Sequence[Outgoing], now: int, only_topic: str | None
    ) -> None:
        """Called once per time slice of a task that produced output. `only_topic`, if all records
        go to it, spares a pass over them."""
        if only_topic:
            self.counters["produced_records", only_topic] += len(records)
        else:
            for partition, count in Counter(map(itemgetter(0), records)).items():
                self.counters["produced_records", partition.topic] += count
        self.counters["written_records", str(sub_topology)] += len(records)
        _, timestamp, *_ = records[len(records) // 2]
        self._uncommitted.append(
            _LatencySample(monotonic(), sub_topology, (now - timestamp) / 1000)
        )

    def record_commit(self, seconds: float) -> None:
        self.counters["commits", "succeeded"] += 1
        self._histograms["commit_seconds", ""].observe(seconds)
        now, samples = monotonic(), self._uncommitted
        # Output produced while this commit was in flight belongs to the next.
        while samples and samples[0].taken_at <= now - seconds:
            taken_at, sub_topology, age = samples.popleft()
            latency = max(age + now - taken_at, 0)
            self._histograms["end_to_end_seconds", str(sub_topology)].observe(latency)

    def warn(self, name: str, label: str, message: str, *args: object, amount: int = 1) -> None:
        """Increment a counter, and log `message` at a limited rate."""
        self.counters[name, label] += amount
        now = monotonic()
        self._last_warnings[name, label] = now, message, args
        if now >= self._next_log_at.get((name, label), 0):
            self._next_log_at[name, label] = now + _WARNING_INTERVAL_SECONDS
            log.warning(f"{message} (%d so far)", *args, self.counters[name, label])

    def get_warnings(self) -> list[RecordWarning]:
        return [
            RecordWarning(*key, self.counters[key], clean_message(message % args), monotonic() - at)
            for key, (at, message, args) in self._last_warnings.copy().items()
        ]

    def get_totals(self) -> dict[str, dict[str, int]]:
        totals: dict[str, dict[str, int]] = {
            m.name: {} for m in METRICS if m.kind == "counter" and m.name not in SAMPLED_COUNTERS
        }
        for (name, label), count in self.counters.copy().items():
            totals[name][label] = count
        return totals

    def get_histograms(self) -> dict[str, dict[str, Histogram]]:
        copies: dict[str, dict[str, Histogram]] = {
            metric.name: {} for metric in METRICS if metric.kind == "histogram"
        }
        for (name, label), histogram in self._histograms.copy().items():
            copies[name][label] = Histogram(histogram.counts.copy(), histogram.sum)
        return copies


def clean_message(message: str) -> str:
    """Return `message` short enough for a status, and encodable as UTF-8."""
    return message[:_MAX_MESSAGE_LENGTH].encode(errors="replace").decode()
