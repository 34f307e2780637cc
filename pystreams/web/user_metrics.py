"""The metrics that users create with prometheus_client, for `/metrics` and the dashboard."""

from collections.abc import Iterator
from itertools import islice
from math import isfinite

import msgspec
from prometheus_client import GC_COLLECTOR, PLATFORM_COLLECTOR, PROCESS_COLLECTOR, CollectorRegistry
from prometheus_client.metrics_core import Metric as Family

MAX_DASHBOARD_SAMPLES = 200
_BUILT_IN_COLLECTORS = (GC_COLLECTOR, PLATFORM_COLLECTOR, PROCESS_COLLECTOR)


class UserSample(msgspec.Struct):
    name: str
    kind: str  # "counter" or "gauge"
    description: str
    labels: dict[str, str]
    value: float


def collect_families(registry: CollectorRegistry, application_id: str) -> Iterator[Family]:
    """Yield the registry's metrics with the label `application`, unless they have their own."""
    for family in registry.collect():
        labelled = Family(family.name, family.documentation, family.type, family.unit)
        labelled.samples = [
            sample._replace(labels={"application": application_id, **sample.labels})
            for sample in family.samples
        ]
        yield labelled


def collect_samples(registry: CollectorRegistry) -> list[UserSample]:
    """Return the first counters and gauges, without those of prometheus_client itself."""
    built_in = {family.name for each in _BUILT_IN_COLLECTORS for family in each.collect()}
    samples = (
        UserSample(sample.name, family.type, family.documentation, sample.labels, sample.value)
        for family in registry.collect()
        if family.type in ("counter", "gauge") and family.name not in built_in
        for sample in family.samples
        if sample.name != f"{family.name}_created" and isfinite(sample.value)
    )
    return list(islice(samples, MAX_DASHBOARD_SAMPLES))
