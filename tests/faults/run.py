"""Chooses faults from a seed, and injects them in rounds that each end with the model's check."""

import random
import shutil
import time
import traceback
from itertools import batched, islice
from typing import NamedTuple

from tests.faults.catalog import (
    FAULTS,
    ON_ANY_CLUSTER,
    ON_ONE_BROKER,
    ON_REPLICATED_TOPICS,
    ON_UNDER_REPLICATED_TOPICS,
)
from tests.faults.scenario import Scenario
from tests.servers.aot_cache import prepare_aot_cache
from tests.servers.kafka import KafkaCluster

FAULTS_PER_ROUND = 20
_REPLICATED_SHARE, _UNDER_REPLICATED_SHARE = 0.08, 0.04
_BROKER_PROPERTIES = {
    "unclean.leader.election.interval.ms": 3000,
    "metadata.max.idle.interval.ms": 0,  # no periodic no-op records
    "broker.heartbeat.interval.ms": 1000,
    # Each cleaning zeroes the whole buffer, and each check for one visits every log.
    "log.cleaner.dedupe.buffer.size": 2 << 20,
    "log.cleaner.backoff.ms": 3000,
    "log.retention.check.interval.ms": 15_000,
    "num.io.threads": 2,
    "num.network.threads": 1,
}
_LOG_LEVEL_FLAGS = [
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",  # logs that it has started
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
]


class Round(NamedTuple):
    faults: tuple[str, ...]
    seed: str
    standbys: int


def schedule_rounds(fault_count, seed):
    """Return the rounds, longest first. No fault repeats before all others of its group."""
    rng = random.Random(seed)

    def shuffle_repeatedly(names):
        while True:
            yield from rng.sample(sorted(names), len(names))

    replicated_count = int(fault_count * _REPLICATED_SHARE)
    under_replicated_count = int(fault_count * _UNDER_REPLICATED_SHARE)
    one_broker_count = fault_count - replicated_count - under_replicated_count
    others = shuffle_repeatedly(ON_ANY_CLUSTER)
    groups = [
        islice(shuffle_repeatedly(ON_UNDER_REPLICATED_TOPICS), under_replicated_count),
        [next(others) if index % 2 else "leader-loss" for index in range(replicated_count)],
        islice(shuffle_repeatedly(ON_ONE_BROKER), one_broker_count),
    ]
    batches = (
        batch for group in groups for batch in batched(group, FAULTS_PER_ROUND, strict=False)
    )
    return [
        Round(batch, f"{seed} {index}", (seed + index) % 2) for index, batch in enumerate(batches)
    ]


def run_round(fault_round, directory, **options):
    """Inject the faults on a new cluster. `directory` keeps the logs if the round fails."""
    faults, seed, standbys = fault_round
    under_replicated = not ON_UNDER_REPLICATED_TOPICS.keys().isdisjoint(faults)
    brokers = 3 if under_replicated or ON_REPLICATED_TOPICS.keys() & faults else 1
    options |= {"standbys": standbys, "under_replicated": under_replicated}
    try:
        cluster = KafkaCluster(directory / "kafka", brokers, _BROKER_PROPERTIES)
        cluster.jvm_flags += [*prepare_aot_cache(), *_LOG_LEVEL_FLAGS]
        with cluster:
            differences = inject_faults(cluster, directory, faults, seed, **options)
    except Exception:  # as text, since a KafkaException cannot be sent to the parent process
        return [traceback.format_exc()]
    if not differences:
        shutil.rmtree(directory)
    return differences


def inject_faults(cluster, directory, names, seed, **options):
    """Return the differences from the model. Raise on a hang or a crash."""
    with Scenario(cluster, directory, seed, **options) as scenario:
        for name in names:
            started_at = time.monotonic()
            try:
                FAULTS[name](scenario)
                scenario.recover()
            except Exception as error:
                error.add_note(f"during fault {name}; logs are in {scenario.directory}")
                raise
            seconds = time.monotonic() - started_at
            print(f"{time.strftime('%X')} {scenario.name} {name}: {seconds:.1f} s", flush=True)
        differences, record_count = scenario.check_results()
    print(
        f"{scenario.name}: {record_count:,} records checked, {len(differences)} differences",
        flush=True,
    )
    return differences
