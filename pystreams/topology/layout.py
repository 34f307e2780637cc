"""A plan resolved against a cluster: real topic names, partition counts and tasks."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from pystreams.errors import CoPartitioningError, MissingTopicError, TopologyError, UpgradeError
from pystreams.names import get_changelog_name, is_legal
from pystreams.operators.source_sink import RoutingSink, Sink
from pystreams.record import TopicPartition
from pystreams.topology.copartitioning import find_copartition_groups, get_common_partition_count
from pystreams.topology.plan import Plan, SubTopology

# No pattern matches these: another app's internal topics, and Kafka's own.
_INTERNAL = re.compile(r"__.*|.*-(changelog|repartition|meta)")

_REQUEUE_SUFFIX = "-requeued-repartition"

RESET_HINT = (
    "To rebuild the state from the input, use a new application_id or run `pystreams reset`"
)


class TaskId(NamedTuple):
    sub_topology: int
    partition: int

    def __str__(self) -> str:
        return f"{self.sub_topology}_{self.partition}"


class Layout:
    """Raises if the topics that exist, given with their partition counts, do not fit the plan."""

    def __init__(
        self,
        plan: Plan,
        application_id: str,
        existing: Mapping[str, int],
        dead_letters: str | None = None,
        *,
        topic_aliases: Mapping[str, str] = {},
        may_grow: bool = False,
    ) -> None:
        """`topic_aliases` replace internal topics' names. With `may_grow`, internal topics may
        have too few partitions."""
        self.plan = plan
        self.topic_aliases, self.may_grow = topic_aliases, may_grow
        self._outputs = {dead_letters, *(sink.topic for sink in plan.sinks.values())}
        self.application_id = application_id
        self.meta_topic = self.get_internal_topic("meta")
        self.changelogs = {
            s: self.get_internal_topic(get_changelog_name(s)) for s in plan.logged_stores
        }
        self.topics = {name: self._resolve_topics(name, existing) for name in plan.sources}
        self.repartitions = {name: self.topics[name][0] for name in plan.writers}
        self.external = [t for n in plan.sources if n not in plan.writers for t in self.topics[n]]
        self.pattern_topics = [
            topic
            for name, source in plan.sources.items()
            if not isinstance(source.topics, tuple)
            for topic in self.topics[name]
        ]
        self._check_external(existing)
        self.partitions = {topic: existing[topic] for topic in self.external}
        # By source topic: the topic of its records that a rescale moved to other tasks.
        self.requeues = {
            topic: requeue
            for topic in self.external
            if (requeue := f"{application_id}-{topic}{_REQUEUE_SUFFIX}") in existing
        }
        self.partitions |= {topic: existing[topic] for topic in self.requeues.values()}
        self._size_repartitions(existing)
        for sub in plan.partitioned:
            for store in sub.stores:
                self.partitions[self.changelogs[store]] = self.get_task_count(sub)
        self._size_idle_topics(existing)
        self._check_internal(existing)
        self.input_partition_count = sum(
            len(self.get_source_partitions(name)) for name in plan.sources
        )
        self.tasks = [
            TaskId(sub.number, partition)
            for sub in plan.partitioned
            for partition in range(self.get_task_count(sub))
        ]

    @property
    def unmatched_patterns(self) -> list[str]:
        return [self.plan.sources[name].label for name, topics in self.topics.items() if not topics]

    def get_internal_topic(self, name: str) -> str:
        topic = f"{self.application_id}-{self.topic_aliases.get(name, name)}"
        if not is_legal(topic):
            raise TopologyError(f"topic name {topic!r} is too long: give the store a shorter name")
        return topic

    def get_requeue_topic(self, topic: str) -> str:
        return self.get_internal_topic(topic + _REQUEUE_SUFFIX)

    def list_read_topics(self, source: str) -> list[str]:
        """A source's topics, after those that hold its requeued records."""
        topics = self.topics[source]
        if self.plan.sources[source].is_global:
            return topics
        return [*filter(None, map(self.requeues.get, topics)), *topics]

    def get_task_count(self, sub: SubTopology) -> int:
        counts = (self.partitions.get(t, 0) for name in sub.sources for t in self.topics[name])
        return max(counts, default=0)

    def get_source_partitions(self, source: str) -> list[TopicPartition]:
        return [
            TopicPartition(t, p)
            for t in self.list_read_topics(source)
            for p in range(self.partitions[t])
        ]

    def get_inputs(self, task: TaskId) -> dict[TopicPartition, str]:
        """The partitions that a task reads, each with its source node."""
        return {
            TopicPartition(topic, task.partition): name
            for name in self.plan.sub_topologies[task.sub_topology].sources
            for topic in self.list_read_topics(name)
            if task.partition < self.partitions[topic]
        }

    def get_sink_topics(self, sub: SubTopology) -> dict[str, str | None]:
        """Return each sink node's topic, or None if it chooses one per record."""
        topics: dict[str, str | None] = {}
        for node in sub.nodes:
            if isinstance(sink := node.operator, Sink):
                topics[node.name] = (
                    self.get_internal_topic(sink.topic) if sink.internal else sink.topic
                )
            elif isinstance(sink, RoutingSink):
                topics[node.name] = None
        return topics

    def get_stores(self, task: TaskId) -> tuple[str, ...]:
        return self.plan.sub_topologies[task.sub_topology].stores

    def get_changelog_partitions(self, task: TaskId) -> dict[TopicPartition, str]:
        """Return the changelog partitions that a task writes, each with its store's name."""
        return {
            TopicPartition(self.changelogs[s], task.partition): s for s in self.get_stores(task)
        }

    def _resolve_topics(self, name: str, existing: Mapping[str, int]) -> list[str]:
        source = self.plan.sources[name]
        if isinstance(source.topics, tuple):
            return [self.get_internal_topic(t) if source.internal else t for t in source.topics]
        return [
            topic
            for topic in sorted(existing)
            if source.reads(topic) and topic not in self._outputs and not _INTERNAL.fullmatch(topic)
        ]

    def _check_external(self, existing: Mapping[str, int]) -> None:
        readers: dict[tuple[str, bool], str] = {}
        for name, source in self.plan.sources.items():
            if source.internal:
                continue
            if not self.topics[name] and self.meta_topic not in existing:  # at the first start
                raise _build_no_match_error(source.label)
            for topic in self.topics[name]:
                if topic not in existing:
                    raise MissingTopicError(f"source topic {topic!r} does not exist: create it")
                if readers.setdefault((topic, source.is_global), name) != name:
                    raise TopologyError(f"two patterns match topic {topic!r}: narrow one")
                if source.partitions not in (None, existing[topic]):
                    raise CoPartitioningError(
                        f"topic {topic!r} is declared with partitions={source.partitions} but has "
                        f"{existing[topic]}: correct the declaration or the topic"
                    )

    def _size_repartitions(self, existing: Mapping[str, int]) -> None:
        plan = self.plan
        groups = find_copartition_groups(plan, by_key=False)
        grouped = {name for group in groups for name in group}
        unsized_groups = []
        for group in groups + [[name] for name in plan.writers if name not in grouped]:
            fixed = {
                topic: count
                for name in group
                for topic in self.topics[name]
                if (count := self.partitions.get(topic) or plan.sources[name].partitions)
            }
            internal = [name for name in group if name in plan.writers]
            # A topic that exists keeps its size, so that sources upstream of it may grow.
            sizes = (existing.get(self.repartitions[name], 0) for name in internal)
            if count := get_common_partition_count(fixed) or max(sizes, default=0):
                self.partitions.update({self.repartitions[name]: count for name in internal})
            else:
                unsized_groups.append(internal)
        for _ in unsized_groups:  # each pass resolves at least one more link of a chain
            for group in unsized_groups:
                writers = (
                    plan.sub_topology_by_node[writer]
                    for name in group
                    for writer in plan.writers[name]
                )
                count = max(map(self.get_task_count, writers), default=0)
                self.partitions.update({self.repartitions[name]: count for name in group})

    def _size_idle_topics(self, existing: Mapping[str, int]) -> None:
        """A sub-topology whose pattern matches no topic has no tasks, but keeps its topics."""
        for topic, count in self.partitions.items():
            if not count:
                if topic not in existing:
                    raise _build_no_match_error(self.unmatched_patterns[0])
                self.partitions[topic] = existing[topic]

    def _check_internal(self, existing: Mapping[str, int]) -> None:
        for topic in (*self.repartitions.values(), *self.changelogs.values()):
            added_count = self.partitions[topic] - existing.get(topic, self.partitions[topic])
            if added_count < 0 or (added_count and not self.may_grow):
                hint = "To move it, stop all instances and run `pystreams rescale`. "
                raise UpgradeError(
                    f"internal topic {topic!r} has {existing[topic]} partitions, but the topology "
                    f"now needs {self.partitions[topic]}: its input's partition count changed, "
                    f"and keys would lose their state. {hint * (added_count > 0)}{RESET_HINT}"
                )


def _build_no_match_error(pattern: str) -> MissingTopicError:
    return MissingTopicError(f"no topic matches {pattern!r}: create one first")
