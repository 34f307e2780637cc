"""Validates a topology against a cluster, and creates its internal topics."""

from collections.abc import Mapping
from typing import Self

from pystreams.config import Config
from pystreams.errors import UpgradeError
from pystreams.operators.source_sink import RoutingSink
from pystreams.record import TopicPartition
from pystreams.runtime.intervals import RuntimeIntervals
from pystreams.runtime.metrics import Metrics
from pystreams.runtime.topics import manifest
from pystreams.runtime.topics.copartition_validator import CopartitionValidator
from pystreams.runtime.topics.metadata_cache import TopicMetadataCache
from pystreams.runtime.topics.pending_change import refuse_pending_change
from pystreams.runtime.topics.redo_log_topic import delete_redo_log_topic, get_redo_log_topic
from pystreams.runtime.topics.renames import resolve_topic_aliases
from pystreams.runtime.topics.settings import (
    apply_changelog_configs,
    check_settings,
    list_formerly_expiring_changelogs,
    list_internal_topics,
    remove_size_retention,
)
from pystreams.runtime.topics.upgrade_checks import check_derived_tables, check_upgrade
from pystreams.topology.layout import RESET_HINT, Layout
from pystreams.topology.plan import Plan
from pystreams.transport.protocol import TopicInfo, Transport


class InternalTopicManager:
    """Its methods raise a `StreamsError` that says why the application must not run."""

    def __init__(
        self,
        config: Config,
        transport: Transport,
        layout: Layout,
        topics: TopicMetadataCache,
        copartition_validator: CopartitionValidator,
    ) -> None:
        self._config = config
        self._transport = transport
        self.layout = layout
        self.topics = topics
        self.copartition_validator = copartition_validator
        self.internal_topics = list_internal_topics(layout)
        self._output_topics = {s.topic for s in layout.plan.sinks.values() if not s.internal}
        if config.dead_letter_topic:
            self._output_topics.add(config.dead_letter_topic)
        self.stored_manifest: manifest.Manifest | None = None

    @property
    def needs_migration(self) -> bool:
        return self.stored_manifest is not None and self.stored_manifest.needs_migration

    @classmethod
    def load_and_validate(
        cls,
        plan: Plan,
        config: Config,
        transport: Transport,
        intervals: RuntimeIntervals,
        metrics: Metrics,
        *,
        is_state_change: bool = False,
    ) -> Self:
        """Check the plan against the cluster, without changing the cluster. Blocks. With
        `is_state_change`, what only a state change can resolve is no error."""
        cluster_id = transport.run(transport.get_cluster_id())
        topics = TopicMetadataCache(
            transport, cluster_id, transport.run(transport.describe_topics())
        )
        # That list omits topics that may not be described. By name, they raise `AccessError`.
        if unlisted := _list_named_topics(plan, config) - topics.existing.keys():
            transport.run(topics.load_topics(sorted(unlisted)))
        aliases, meta_topic = {}, f"{config.application_id}-meta"
        if meta_topic in topics.existing:
            if not is_state_change:
                transport.run(refuse_pending_change(transport, meta_topic))
            if found := transport.run(manifest.read_manifest(transport, meta_topic)):
                aliases = resolve_topic_aliases(plan, config.application_id, found)
        layout = _build_layout(plan, config, topics.existing, aliases, may_grow=is_state_change)
        validator = CopartitionValidator(
            transport,
            layout,
            metrics,
            intervals.copartition_check,
            allows_stray_keys=config.allow_stray_keys,
        )
        manager = cls(config, transport, layout, topics, validator)
        for topic in sorted(manager._output_topics):
            topics.require_output_topic(topic)
        written = transport.run(manager._check_upgrade())
        stored = manager.stored_manifest or manifest.Manifest()
        validator.min_offsets = stored.rescaled_offsets
        validator.choose_partitioners(
            {t: p for t, p in stored.partitioners.items() if t in written}
        )
        validator.choose_key_placement({t: t in stored.canonical_topics for t in written})
        if not is_state_change:
            validator.validate(topics.existing)
        return manager

    async def create_topics(self, now: int) -> None:
        """Create the missing internal topics, and write the manifest if it has changed."""
        transport, layout, topics = self._transport, self.layout, self.topics
        names = [topic.name for topic in self.internal_topics]
        if missing := [t for t in self.internal_topics if t.name not in topics.existing]:
            await transport.create_topics(missing)
            await topics.load_topics(names)
        await topics.load_configs({*names, *self._output_topics, *layout.external})
        await remove_size_retention(transport, layout, topics.configs)
        await apply_changelog_configs(transport, layout, topics.configs)
        await topics.load_configs(
            [
                t
                for s, t in layout.changelogs.items()
                if layout.plan.graph.stores[s].changelog_config
            ]
        )
        if missing:  # another program may have created one first, with other settings
            self._rebuild_layout(topics.existing)
            for expected in missing:
                check_settings(expected, topics.configs[expected.name])
        if self.needs_migration:  # until it has finished, only the migration writes the manifest
            return
        if (redo_log_topic := get_redo_log_topic(layout.application_id)) in topics.existing:
            await delete_redo_log_topic(transport, redo_log_topic)
        current = manifest.build_manifest(layout, topics.existing)
        current.imported_from = (self.stored_manifest or current).imported_from
        current.rescaled_offsets = dict(self.copartition_validator.min_offsets)
        current.canonical_topics = sorted(self.copartition_validator.canonical_topics)
        for topic, partitioner in self.copartition_validator.partitioners.items():
            current.partitioners[topic] = partitioner if isinstance(partitioner, str) else "custom"
        current.outputs = manifest.merge_outputs(self.stored_manifest, self._list_outputs(), now)
        if current != self.stored_manifest:
            await manifest.write_manifest(transport, layout.meta_topic, current, now)

    async def fetch_current_topics(self) -> dict[str, TopicInfo]:
        """Return the argument for `is_layout_outdated`."""
        sources = self.layout.plan.sources.values()
        has_pattern = any(not isinstance(source.topics, tuple) for source in sources)
        return await self._transport.describe_topics(
            None if has_pattern else list(self.topics.configs)
        )

    def list_written_topics(self) -> list[str] | None:
        """Return the topics that this or a recent version writes, where a broker may have lost a
        transaction marker. Return None if a topology chooses topics per record."""
        former = self.stored_manifest.outputs.keys() if self.stored_manifest else set()
        if manifest.ANY_TOPIC in former | self._list_outputs():
            return None
        # A former output may be gone, or no longer accessible.
        outputs = self._output_topics | (former & self.topics.existing.keys())
        return [*outputs, *(topic.name for topic in self.internal_topics)]

    def find_deleted_pattern_topics(self, current: Mapping[str, TopicInfo]) -> list[str]:
        """Return the topics of a pattern that were deleted, or deleted and created again."""
        return [
            topic
            for topic in self.layout.pattern_topics
            if topic not in current or current[topic].id != self.topics.existing[topic].id
        ]

    def is_layout_outdated(self, current: Mapping[str, TopicInfo]) -> bool:
        """Return True if partitions were added, or a pattern matches other topics."""
        if self.find_deleted_pattern_topics(current):
            return True
        cached = self.topics.existing
        in_use = [topic for topic in self.topics.configs if topic in current]
        read = {*self.layout.external, *(topic.name for topic in self.internal_topics)}
        for topic in in_use:
            if current[topic].id != cached[topic].id and topic in read - self._output_topics:
                raise UpgradeError(f"topic {topic!r} was deleted and created again. {RESET_HINT}")
        # A broker that has just started may not know every topic yet.
        layout = self._rebuild_layout({**cached, **current})
        has_grown = any(current[topic].partitions > cached[topic].partitions for topic in in_use)
        return has_grown or layout.topics != self.layout.topics

    def _list_outputs(self) -> set[str]:
        has_routing = any(isinstance(node.operator, RoutingSink) for node in self.layout.plan.order)
        if has_routing or callable(self._config.on_error):
            return {manifest.ANY_TOPIC}
        return self._output_topics

    def _rebuild_layout(self, topics: Mapping[str, TopicInfo]) -> Layout:
        layout = self.layout
        return _build_layout(
            layout.plan, self._config, topics, layout.topic_aliases, may_grow=layout.may_grow
        )

    async def _check_upgrade(self) -> list[str]:
        """Return the internal topics that have been written to."""
        transport, layout, topics = self._transport, self.layout, self.topics
        existing = [topic for topic in self.internal_topics if topic.name in topics.existing]
        # Read the offsets first: another instance writes the manifest before it writes any data.
        partitions = [
            TopicPartition(topic.name, number)
            for topic in existing
            if topic.name != layout.meta_topic
            for number in range(topics.existing[topic.name].partitions)
        ]
        end_offsets = await transport.list_offsets(partitions, "end") if partitions else {}
        written = sorted({partition.topic for partition, end in end_offsets.items() if end})
        if await transport.describe_topics([layout.meta_topic]):
            self.stored_manifest = await manifest.read_manifest(transport, layout.meta_topic)
        stored = self.stored_manifest
        # After the manifest: a migration changes settings before it finishes.
        await topics.load_configs([topic.name for topic in existing])
        exempt = list_formerly_expiring_changelogs(layout) if self.needs_migration else []
        for topic in existing:
            if topic.name not in exempt:
                check_settings(topic, topics.configs[topic.name])
        if stored is None:
            if written:
                raise UpgradeError(
                    f"topic {written[0]!r} holds data, but {layout.meta_topic!r} does not say "
                    "what: it was deleted, or another program uses this application_id. "
                    + RESET_HINT
                )
            return []
        await topics.load_topics([*stored.changelogs])
        current = manifest.build_manifest(layout, topics.existing)
        group = self._config.application_id
        await check_upgrade(transport, group, stored, current, topics.existing)
        check_derived_tables(layout, stored, written)
        return written


def _list_named_topics(plan: Plan, config: Config) -> set[str]:
    names = {sink.topic for sink in plan.sinks.values() if not sink.internal}
    for source in plan.sources.values():
        if isinstance(source.topics, tuple) and not source.internal:
            names.update(source.topics)
    return names | {config.dead_letter_topic} if config.dead_letter_topic else names


def _build_layout(
    plan: Plan,
    config: Config,
    topics: Mapping[str, TopicInfo],
    topic_aliases: Mapping[str, str],
    *,
    may_grow: bool,
) -> Layout:
    return Layout(
        plan,
        config.application_id,
        {name: info.partitions for name, info in topics.items()},
        config.dead_letter_topic,
        topic_aliases=topic_aliases,
        may_grow=may_grow,
    )
