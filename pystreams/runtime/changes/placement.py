"""The key group of each store, with the partitioner that the producers of its input use."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from pystreams.partitioning import Partitioner
from pystreams.runtime.changes.session import ChangeSession
from pystreams.runtime.restoration.migrations import key_groups
from pystreams.runtime.restoration.migrations.key_groups import KeyGroup
from pystreams.runtime.topics.meta_topic import scan_partition
from pystreams.sinks.parquet.staging import STORE_PURPOSE as PARQUET_STORE_PURPOSE

_SAMPLED_PARTITIONS, _SAMPLED_RECORDS = 8, 500


def list_key_groups(session: ChangeSession) -> list[KeyGroup]:
    """Return the groups that have stores. A Parquet sink's rows belong to no key."""
    worker = session.worker
    specs = (worker.plan.graph.stores[store] for store in worker.plan.logged_stores)
    stores = [spec.name for spec in specs if spec.purpose != PARQUET_STORE_PURPOSE]
    groups = []
    for group in key_groups.find_key_groups(worker.plan, stores):
        # A repartition topic comes first, since its placement is known.
        sources = sorted(group.sources, key=lambda source: source not in worker.plan.writers)
        if group.stores:
            groups.append(replace(group, sources=sources, keeps_placement=True))
    return groups


def detect_partitioner(session: ChangeSession, group: KeyGroup) -> KeyGroup:
    """Choose the declared partitioner, or the one that explains most of the newest records."""
    worker, sources = session.worker, session.worker.plan.sources
    declared = (sources[source].partitioner for source in group.sources)
    if partitioner := next(filter(None, declared), None):
        return replace(group, partitioner=partitioner)
    external = [source for source in group.sources if source not in worker.plan.writers]
    old_count = session.partition_counts.get(worker.layout.changelogs[group.stores[0]])
    samples = {source: list(_sample_keys(session, source)) for source in external}

    def count_explained(partitioner: Partitioner) -> int:
        candidate, total = replace(group, partitioner=partitioner), 0
        for source, sample in samples.items():
            locate_new = key_groups.bind_record_locator(worker, candidate, source)
            locate_old = key_groups.bind_record_locator(
                worker, replace(candidate, partition_count=old_count), source
            )
            total += sum(number in (locate_new(key), locate_old(key)) for key, number in sample)
        return total

    candidates: list[Partitioner] = ["murmur2", "crc32"]
    return replace(group, partitioner=max(candidates, key=count_explained))


def _sample_keys(session: ChangeSession, source: str) -> Iterator[tuple[bytes, int]]:
    transport, topic = session.worker.transport, session.worker.layout.topics[source][0]
    partitions = session.list_partitions(topic)
    partitions = partitions[:: max(len(partitions) // _SAMPLED_PARTITIONS, 1)]
    starts = transport.run(transport.list_offsets(partitions, "start"))
    for partition, end in transport.run(transport.list_offsets(partitions, "stable")).items():
        offset = max(starts[partition], end - _SAMPLED_RECORDS)
        for record in islice(scan_partition(transport, partition, offset, end), _SAMPLED_RECORDS):
            if record.key is not None:
                yield record.key, partition.partition
