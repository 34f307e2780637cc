"""A status in Prometheus' text format."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any, get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.registry import Collector, CollectorRegistry

from pystreams.runtime.metrics import BUCKETS, METRICS
from pystreams.runtime.monitoring.lag import sum_lag
from pystreams.runtime.monitoring.status import Role, Status
from pystreams.runtime.process.shared_state import HEALTH_STATES
from pystreams.web.user_metrics import collect_families

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_BOUNDS = [*(str(float(bound)) for bound in BUCKETS), "+Inf"]


def render(status: Status, application_id: str, registry: CollectorRegistry) -> bytes:
    return generate_latest(_StatusCollector(status, application_id, registry))


class _StatusCollector(Collector):
    def __init__(self, status: Status, application_id: str, registry: CollectorRegistry) -> None:
        self._registry = registry
        self._status = status
        self._application_id = application_id

    def collect(self) -> Iterator[Family]:
        status, application = self._status, self._application_id
        gauges = _collect_gauges(status)
        for kind, name, labels, description in METRICS:
            full_name, names = f"pystreams_{name}", ["application", *labels]
            if kind == "counter":
                counter = CounterMetricFamily(full_name, description, labels=names)
                for label, count in status.counters[name].items():
                    counter.add_metric([application, label], count)
                yield counter
            elif kind == "histogram":
                histogram = HistogramMetricFamily(full_name, description, labels=names)
                for label, observed in status.histograms[name].items():
                    buckets = list(zip(_BOUNDS, accumulate(observed.counts), strict=True))
                    histogram.add_metric([application, label][: len(names)], buckets, observed.sum)
                yield histogram
            else:
                gauge = GaugeMetricFamily(full_name, description, labels=names)
                for values, value in gauges[name].items():
                    gauge.add_metric([application, *map(str, values)], value)
                yield gauge
        yield from collect_families(self._registry, application)


def _collect_gauges(status: Status) -> Mapping[str, Mapping[Any, float]]:
    inputs = status.own_inputs
    group_lag = sum_lag(inputs + status.other_inputs)
    return {
        "group_lag_offsets": {} if group_lag is None else {(): group_lag},
        "lag_offsets": {(i.topic, i.partition): i.lag for i in inputs if i.lag is not None},
        "restore_remaining_offsets": {(r.store, r.partition): r.remaining for r in status.restores},
        "watermark_held_seconds": {
            (h.source, h.topic, h.partition, h.reason): h.seconds for h in status.watermark_holds
        },
        "store_entries": {(s.name, s.partition): s.entries for s in status.stores},
        "store_bytes": {(s.name, s.partition): s.bytes for s in status.stores},
        "tasks": {(role,): sum(t.role == role for t in status.tasks) for role in get_args(Role)},
        "state": {(state,): state == status.state for state in HEALTH_STATES},
        "paused": {(): status.paused},
    }
