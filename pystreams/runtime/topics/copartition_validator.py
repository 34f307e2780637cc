"""Samples joined topics, to catch producers that partition them differently."""

import random
import time
from collections.abc import Container, Iterable, Mapping
from itertools import combinations, islice

from pystreams.errors import OffsetError
from pystreams.partitioning import Partitioner
from pystreams.record import TopicPartition
from pystreams.runtime.metrics import Metrics
from pystreams.runtime.topics.key_placement import choose_canonical_topics
from pystreams.serdes import Serde
from pystreams.serdes.base import has_several_encodings
from pystreams.serdes.binding import is_same_serde
from pystreams.topology.copartitioning import find_copartition_groups, is_lookup_only
from pystreams.topology.key_sampling import (
    MIN_MISPLACED_KEYS,
    KeySample,
    check_key_encodings,
    compare_samples,
)
from pystreams.topology.layout import Layout
from pystreams.transport.protocol import Transport

_SAMPLED_PARTITIONS = 16
_SAMPLED_RECORDS = 4000  # per topic
_MAX_PAIRS = 64
_NAMED_PARTITIONERS: dict[str, Partitioner] = {"murmur2": "murmur2", "crc32": "crc32"}


class CopartitionValidator:
    """Validates at the start, and again before a commit whenever the offsets consumed from a topic
    have grown by a quarter: empty topics prove nothing, and the total cost stays small."""

    def __init__(
        self,
        transport: Transport,
        layout: Layout,
        metrics: Metrics,
        interval: float,
        *,
        allows_stray_keys: bool,
    ) -> None:
        self._transport = transport
        self._layout = layout
        self._metrics = metrics
        self._interval = interval
        self._allows_stray_keys = allows_stray_keys
        self._groups = find_copartition_groups(layout.plan, by_key=True)
        self._sampled_groups = [group for group in self._groups if self._can_differ(group)]
        self._consumed = {
            t: 0 for group in self._sampled_groups for s in group for t in layout.topics[s]
        }
        self._consumed_at_check = dict(self._consumed)
        self._positions: dict[TopicPartition, int] = {}
        self._checked_at = time.monotonic()
        # For each repartition topic that is co-partitioned with others: its partitioner, and the
        # external topic and key serde that it must match.
        self.partitioners: dict[str, Partitioner] = {}
        self.copartitioned_with: dict[str, tuple[str, Serde]] = {}
        self.lookup_only_topics: set[str] = set()
        self.canonical_topics: set[str] = set()
        self.min_offsets: Mapping[str, list[int]] = {}  # by topic; older records are not sampled
        # Topics are checked sooner where one key proves a mismatch.
        sources = (layout.plan.sources[name] for group in self._sampled_groups for name in group)
        is_ambiguous = any(has_several_encodings(source.key_serde) for source in sources)
        self._min_growth = MIN_MISPLACED_KEYS // 2 if allows_stray_keys and not is_ambiguous else 1

    def choose_partitioners(self, in_use: Mapping[str, str]) -> None:
        """Choose each repartition topic's partitioner. One that holds data keeps its `in_use`."""
        layout, sources = self._layout, self._layout.plan.sources
        for group in self._groups:
            internal = [layout.repartitions[name] for name in group if name in layout.repartitions]
            external = [n for n in group if n not in layout.repartitions and layout.topics[n]]
            samples = (
                self._sample_keys(external) if group in self._sampled_groups and internal else []
            )
            known = [sources[name].partitioner for name in group] + [s.strategy for s in samples]
            chosen: Partitioner = next(filter(None, known), "murmur2")
            for topic in internal:
                self.partitioners[topic] = _NAMED_PARTITIONERS.get(in_use.get(topic, ""), chosen)
                if external:
                    first = external[0]
                    self.copartitioned_with[topic] = (
                        layout.topics[first][0],
                        sources[first].key_serde,
                    )
            if sum(len(layout.topics[name]) for name in external) == 1:
                self.lookup_only_topics.update(
                    layout.repartitions[name]
                    for name in group
                    if name in layout.repartitions and is_lookup_only(layout.plan, name)
                )

    def choose_key_placement(self, in_use: Mapping[str, bool]) -> None:
        """Call it after `choose_partitioners`. `choose_canonical_topics` describes `in_use`."""
        self.canonical_topics = choose_canonical_topics(
            self._layout, self.copartitioned_with, in_use
        )

    def record_position(self, partition: TopicPartition, position: int) -> None:
        if partition.topic in self._consumed:
            self._consumed[partition.topic] += position - self._positions.get(partition, 0)
            self._positions[partition] = position

    def validate_if_due(self, existing: Container[str]) -> None:
        if self._consumed == self._consumed_at_check:
            return
        has_grown = any(
            self._consumed[topic] - before >= max(self._min_growth, before // 4)
            for topic, before in self._consumed_at_check.items()
        )
        if has_grown or time.monotonic() - self._checked_at > self._interval:
            self.validate(existing)

    def validate(self, existing: Container[str]) -> None:
        """Raise `CoPartitioningError` if the sampled keys prove a mismatch. Blocks."""
        for group in self._sampled_groups:
            present = (n for n in group if any(t in existing for t in self._layout.topics[n][:1]))
            samples = sorted(
                self._sample_keys(present), key=lambda sample: -len(sample.record_counts)
            )
            check_key_encodings(samples)
            for one, other in islice(combinations(samples, 2), len(samples) + _MAX_PAIRS):
                if misplaced_key_count := compare_samples(one, other, self._allows_stray_keys):
                    topics = f"{one.topic} and {other.topic}"
                    message = "%d sampled keys are in different partitions of %s and will not join"
                    self._metrics.warn(
                        "stray_keys",
                        topics,
                        message,
                        misplaced_key_count,
                        topics,
                        amount=misplaced_key_count,
                    )
        self._consumed_at_check = dict(self._consumed)
        self._checked_at = time.monotonic()

    def _can_differ(self, group: list[str]) -> bool:
        layout = self._layout
        topics = [topic for name in group for topic in layout.topics[name]]
        if not topics:  # a pattern that matches none
            return False
        first, *others = (layout.plan.sources[name].key_serde for name in group)
        has_same_serde = all(is_same_serde(first, other) for other in others)
        is_all_internal = all(name in layout.repartitions for name in group)
        if (
            not is_all_internal
            and layout.partitions[topics[0]] > 1
            and has_several_encodings(first)
        ):
            return True  # even one topic alone
        return len(topics) > 1 and not (
            has_same_serde and (is_all_internal or layout.partitions[topics[0]] == 1)
        )

    def _sample_keys(self, sources: Iterable[str]) -> list[KeySample]:
        layout = self._layout
        samples = [
            KeySample(
                topic,
                layout.partitions[topic],
                layout.plan.sources[name].key_serde,
                self.partitioners.get(topic) or layout.plan.sources[name].partitioner,
                is_internal=name in layout.repartitions,
                matches=self.copartitioned_with.get(topic),
                is_placed_canonically=topic in self.canonical_topics,
            )
            for name in sources
            for topic in layout.topics[name]
        ]
        self._transport.run(_read_samples(self._transport, samples, self.min_offsets))
        return samples


async def _read_samples(
    transport: Transport, samples: list[KeySample], min_offsets: Mapping[str, list[int]]
) -> None:
    for sample in samples:
        count = min(sample.partitions, _SAMPLED_PARTITIONS)
        # The same partitions of every topic, where equal keys are expected.
        numbers = random.Random(sample.partitions).sample(range(sample.partitions), count)
        partitions = [TopicPartition(sample.topic, number) for number in numbers]
        starts = await transport.list_offsets(partitions, "start")
        for partition, end in (await transport.list_offsets(partitions, "stable")).items():
            min_offset = dict(enumerate(min_offsets.get(sample.topic, ()))).get(partition[1], 0)
            offset = max(starts[partition], min_offset, end - _SAMPLED_RECORDS // count)
            while offset < end:
                try:
                    fetched = await transport.fetch_records(partition, offset)
                except OffsetError:  # purged meanwhile
                    break
                keys = (record.key for record in islice(fetched.records, end - offset))
                sample.record_counts.update(
                    (key, partition.partition) for key in keys if key is not None
                )
                offset = fetched.next_offset if fetched.next_offset > offset else end
