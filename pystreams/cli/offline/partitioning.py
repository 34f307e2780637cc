"""Chooses each input topic's partition count, and whether its dump keeps its partitions."""

import logging
from collections.abc import Sequence

from pystreams.cli.offline.input_topic import InputTopic
from pystreams.partitioning import resolve_partitioner
from pystreams.serdes.base import get_codec
from pystreams.topology.copartitioning import find_copartition_groups
from pystreams.topology.plan import Plan

log = logging.getLogger("pystreams")

MAX_PARTITION_COUNT = 1024  # each has its own task and stores


def assign_partitions(plan: Plan, inputs: Sequence[InputTopic]) -> dict[str, int]:
    """Set `keeps_partitions` on each input, and return the partition counts by topic."""
    counts: dict[str, int] = {}
    groups = find_copartition_groups(plan, by_key=False)
    linked = {name for group in groups for name in group}
    for group in [*groups, *([name] for name in plan.sources if name not in linked)]:
        sources = [plan.sources[name] for name in group if not plan.sources[name].internal]
        members = [each for each in inputs if any(source.reads(each.name) for source in sources)]
        declared = max(plan.sources[name].partitions or 0 for name in group)
        dumps = [each for each in members if each.spool]
        dump_counts = [each.spool.partition_count for each in dumps if each.spool]
        count = declared or max(filter(None, dump_counts), default=1)
        # Records that must meet those of another topic need the partitioner's placement.
        is_joined = len(group) > 1 or (group[0] in linked and len(members) > 1)
        keeps_partitions = all(
            each is not None and each <= count <= MAX_PARTITION_COUNT for each in dump_counts
        ) and all(
            _matches_partitioner(each, count) for each in dumps if is_joined or each.is_also_output
        )
        for dump in dumps:
            dump.keeps_partitions = keeps_partitions and not dump.is_global
            if not keeps_partitions:
                log.info("%s: its partitions are merged by time and placed by key", dump.name)
        topics = [
            t for source in sources if isinstance(source.topics, tuple) for t in source.topics
        ]
        topics += [each.name for each in members]
        counts |= dict.fromkeys(topics, count if keeps_partitions else declared or 1)
    return counts


def _matches_partitioner(dump: InputTopic, partition_count: int) -> bool:
    assert dump.spool is not None
    get_partition = resolve_partitioner(dump.source.partitioner)
    get_hashed_bytes = (
        get_codec(dump.source.key_serde, dump.name, is_key=True).get_partition_key or bytes
    )
    return all(
        get_partition(get_hashed_bytes(key), partition_count) == partition
        for key, partition in dump.spool.get_key_sample().items()
    )
