"""Each workload's topology, input, parameters and targets."""

from dataclasses import dataclass, field, replace
from typing import Literal

from benchmarks.harness import datasets
from benchmarks.harness.datasets import DEFAULT_KEYS, HOUR_MS, LARGE_KEYS, DataSet, KeySpace

DEFAULT_RECORD_COUNT = 3_000_000
MEMORY_TARGET_MIB = 256
# Every large-state workload holds over 210,000 entries, which is ten times this at 100 bytes each.
LARGE_STATE_CACHE_BYTES = 2 << 20

Inputs = dict[str, DataSet]
_STREAM_ROLES = ("orders", "payments", "keys")
_REPARTITIONED_TOPOLOGIES = ("count", "foreign-key", "regroup", "rekeyed-join", "backlog")


@dataclass(frozen=True)
class Workload:
    name: str
    topology: str
    # By peer: the minimum ratio of rates, or of latencies. An untimed workload has None.
    targets: dict[str, float | None] = field(default_factory=dict)
    measurement: Literal["throughput", "restore", "latency", "backlog", "faults"] = "throughput"
    # The number of orders is the run's record count divided by this.
    record_divisor: int = 1
    # The window size, session gap or join window.
    window_ms: int = 0
    keys: KeySpace = DEFAULT_KEYS
    lag_ms: int = 0
    cache_bytes: int | None = None

    @property
    def is_repartitioned(self) -> bool:
        return self.topology in _REPARTITIONED_TOPOLOGIES

    def get_window_ms(self, order_count: int) -> int:
        """Return window_ms, capped so that windows still close in a short run."""
        return min(self.window_ms, order_count // 15 * 5)

    def get_inputs(self, order_count: int, schema_id: int = 0) -> Inputs:
        orders = datasets.get_orders(order_count, self.keys, self.lag_ms)
        orders_by_id = datasets.get_orders_by_id(order_count, self.keys)
        match self.topology:
            case "enrich":
                return {"orders": orders, "users": datasets.get_users(self.keys)}
            case "foreign-key":
                return {"orders": orders_by_id, "users": datasets.get_users(self.keys)}
            case "stream-join" | "outer-join":
                payments = datasets.get_payments(order_count, self.topology == "outer-join")
                return {"orders": orders_by_id, "payments": payments}
            case "rekeyed-join":
                prices = datasets.get_prices(order_count, self.keys, self.lag_ms)
                return {"orders": orders, "prices": prices}
            case "avro":
                return {"orders": datasets.get_avro_orders(order_count, schema_id)}
            case "restore":
                return {"keys": datasets.get_random_keys(order_count)}
            case _:
                return {"orders": orders}


def select_streams(inputs: Inputs) -> Inputs:
    """Return the inputs that count towards a rate. Lookup tables do not."""
    return {role: dataset for role, dataset in inputs.items() if role in _STREAM_ROLES}


def _define_workload(name: str, targets: dict[str, float | None], **options) -> Workload:
    return Workload(name, options.pop("topology", name), targets, **options)


_OPERATORS = [
    _define_workload("transform", {"java": 1.8, "flink": 2, "quix": 6}),
    _define_workload("count", {"java": 4, "quix": 15}),
    _define_workload("enrich", {"java": 2.5, "quix": 13}),
    _define_workload("window", {"java": 3.5, "flink": 2, "quix": 15}, window_ms=600_000),
    _define_workload("stream-join", {"java": 2.5, "quix": 13}, record_divisor=3, window_ms=10_000),
    _define_workload("hopping", {"java": 3, "flink": 2}, window_ms=300_000),
    _define_workload("sessions", {"java": 3, "flink": 2}, window_ms=30_000),
    _define_workload("sliding", {"java": 2}, window_ms=5_000),
    _define_workload("outer-join", {"java": 2}, record_divisor=3, window_ms=10_000),
    _define_workload("foreign-key", {"java": 2}, record_divisor=3),
    _define_workload("regroup", {"java": 2.5}, record_divisor=3),
    _define_workload("profile", {"java": 2}),
    _define_workload("rekeyed-join", {"java": 2}),
    _define_workload("avro", {"java": 1.2}, record_divisor=3),
    _define_workload("restore", {"java": 2.5}, measurement="restore"),
]
_LATENCY = [
    _define_workload("count-latency", {"java": 2}, topology="count", measurement="latency"),
    _define_workload(
        "rekeyed-join-latency", {"java": 1}, topology="rekeyed-join", measurement="latency"
    ),
]
_LARGE_STATE_WINDOW_MS = {
    "sessions": 300_000,
    "sliding": 300_000,
    "stream-join": 150_000,
    "outer-join": 150_000,
}
_LARGE_STATE = [
    replace(
        workload,
        name=f"{workload.name}-large",
        targets={"java": 1},
        record_divisor=3,
        window_ms=_LARGE_STATE_WINDOW_MS.get(workload.name, workload.window_ms),
        keys=LARGE_KEYS,
        cache_bytes=LARGE_STATE_CACHE_BYTES,
    )
    for workload in _OPERATORS
    if workload.name not in ("transform", "avro", "restore")
]
_LAGGING = _define_workload("rekeyed-join-lagging", {}, topology="rekeyed-join", lag_ms=HOUR_MS)
_UNTIMED = [
    _define_workload("backlog", {"java": None}, measurement="backlog", window_ms=10_000),
    _define_workload(
        "rekeyed-join-faults", {"java": None}, topology="rekeyed-join", measurement="faults"
    ),
]

WORKLOAD_GROUPS = {
    "operators": _OPERATORS,
    "latency": _LATENCY,
    "large-state": [_LAGGING, *_LARGE_STATE],
    "untimed": _UNTIMED,
}
WORKLOADS = {workload.name: workload for group in WORKLOAD_GROUPS.values() for workload in group}
