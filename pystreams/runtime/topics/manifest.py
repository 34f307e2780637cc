"""What an app's internal topics hold, so that no upgrade orphans or misreads it."""

from collections.abc import Collection, Mapping

import msgspec

from pystreams.errors import UpgradeError
from pystreams.record import Outgoing, TopicPartition
from pystreams.runtime.topics.meta_topic import MANIFEST_PARTITION, read_compacted
from pystreams.serdes.base import StateType, get_format, get_key_shape, get_state_type
from pystreams.topology.layout import Layout
from pystreams.topology.plan import Plan
from pystreams.topology.table_lineage import find_regrouped_windows
from pystreams.transport.protocol import TopicInfo, Transport

# Of the manifest, and of the records in the changelog, repartition and meta topics.
FORMAT = 2
# It is written under both. Format 1 knows only the second, and may still overwrite that.
_KEYS = (b"manifest-2", b"manifest")
REQUEUED_DESCRIPTION = "input that a rescale moved"

ANY_TOPIC = "*"  # the output of a sink that chooses topics per record
# The default transactional.id.expiration.ms, after which a lost marker cannot be repaired.
_FORMER_OUTPUT_RETENTION_MS = 7 * 24 * 3_600_000


class RedoLogRange(msgspec.Struct):
    """The records that one attempt at a migration has written to the redo log."""

    attempt: str
    start: int = 0  # offsets
    end: int = 0
    record_count: int = 0


class MigrationState(msgspec.Struct):
    """A migration whose redo log is complete, but may not have been applied."""

    log: RedoLogRange
    moved_topics: list[str]  # repartition topics whose keys change partition
    requeued_topics: list[str]  # repartition topics whose unread records are in the log


class Manifest(msgspec.Struct):
    """Each mapping is by topic name."""

    format: int = FORMAT
    changelogs: dict[str, str] = {}  # the store's signature
    key_shapes: dict[str, str] = {}  # of the stores whose keys have fields
    inputs: dict[str, list[str]] = {}  # the topics upstream of each store, except patterns
    repartitions: dict[str, str] = {}  # a description of its records
    partitioners: dict[str, str] = {}  # of repartition topics
    topic_ids: dict[str, str] = {}  # of sources and changelogs
    key_types: dict[str, StateType] = {}  # of the stores with typed JSON keys
    value_types: dict[str, StateType] = {}  # of changelogs and repartition topics with JSON values
    canonical_topics: list[str] = []  # repartition topics that are placed by canonical key
    outputs: dict[str, int] = {}  # the time at which the topology stopped writing it, or 0
    # Of the stores behind a `group_by`: the changelogs of the windows whose updates they include.
    regrouped_updates: dict[str, list[str]] = {}
    migration: MigrationState | None = None
    imported_from: str | None = None  # the application.id of a Java application
    topic_aliases: dict[str, str] = {}  # see `resolve_topic_aliases`
    # By input topic and partition: below these offsets, keys may be in their old partitions.
    rescaled_offsets: dict[str, list[int]] = {}

    @property
    def needs_migration(self) -> bool:
        return self.format < FORMAT or self.migration is not None


def build_manifest(layout: Layout, topics: Mapping[str, TopicInfo]) -> Manifest:
    plan, manifest = layout.plan, Manifest(topic_aliases=dict(layout.topic_aliases))
    manifest.repartitions = dict.fromkeys(layout.requeues.values(), REQUEUED_DESCRIPTION)
    for store, topic in layout.changelogs.items():
        manifest.changelogs[topic] = plan.graph.stores[store].signature
        manifest.inputs[topic] = _find_input_topics(plan, store)
        if shape := get_key_shape(plan.graph.stores[store].keys):
            manifest.key_shapes[topic] = shape
        if (key_type := get_state_type(plan.graph.stores[store].keys)) and key_type.schema:
            manifest.key_types[topic] = StateType(1, key_type.schema)
        if value_type := get_state_type(plan.graph.stores[store].values):
            manifest.value_types[topic] = value_type
    for store, windows in find_regrouped_windows(plan).items():
        if updated := [layout.changelogs[s] for s, is_final in windows.items() if not is_final]:
            manifest.regrouped_updates[layout.changelogs[store]] = sorted(updated)
    for name, topic in layout.repartitions.items():
        source = plan.sources[name]
        keys, values = (get_format(s) or "custom" for s in (source.key_serde, source.value_serde))
        name_count = plan.graph.default_name_counts[source.label]
        manifest.repartitions[topic] = f"{keys} keys, {values} values, one of {name_count}"
        if value_type := get_state_type(source.value_serde):
            manifest.value_types[topic] = value_type
    # A recreated source matters only to an application with internal data, and not in a pattern.
    sub_topologies = plan.partitioned if layout.changelogs or layout.repartitions else ()
    sources = [
        topic
        for sub in sub_topologies
        for name in sub.sources
        for topic in layout.topics[name]
        if topic not in layout.pattern_topics
    ]
    for topic in (*sources, *manifest.changelogs):
        if topic in topics and topic not in manifest.repartitions:
            manifest.topic_ids[topic] = topics[topic].id
    return manifest


def merge_outputs(stored: Manifest | None, current: Collection[str], now: int) -> dict[str, int]:
    """Return `Manifest.outputs` for a topology that writes the topics in `current`."""
    former = {topic: time or now for topic, time in stored.outputs.items()} if stored else {}
    recent = {t: time for t, time in former.items() if now - time < _FORMER_OUTPUT_RETENTION_MS}
    return recent | dict.fromkeys(current, 0)


def _find_input_topics(plan: Plan, store: str) -> list[str]:
    direct_sources = {
        s for node in plan.order if store in node.stores for s in plan.reached_by[node.name]
    }
    sources = [
        plan.sources[s] for s in direct_sources.union(*(plan.upstream[s] for s in direct_sources))
    ]
    named = (s.topics for s in sources if not s.internal and isinstance(s.topics, tuple))
    return sorted({topic for topics in named for topic in topics})


async def read_manifest(transport: Transport, meta_topic: str) -> Manifest | None:
    values = await read_compacted(transport, TopicPartition(meta_topic, MANIFEST_PARTITION))
    formats = {
        values[key]: msgspec.json.decode(values[key])["format"] for key in _KEYS if key in values
    }
    if not formats:
        return None
    newest = max(formats, key=formats.__getitem__)
    if (found := formats[newest]) > FORMAT:
        raise UpgradeError(f"{meta_topic!r} has format {found}, from a newer pystreams: upgrade")
    return msgspec.json.decode(newest, type=Manifest)


def build_manifest_records(meta_topic: str, manifest: Manifest, now: int) -> list[Outgoing]:
    partition, value = TopicPartition(meta_topic, MANIFEST_PARTITION), msgspec.json.encode(manifest)
    return [(partition, now, key, value, []) for key in _KEYS]


async def write_manifest(
    transport: Transport, meta_topic: str, manifest: Manifest, now: int
) -> None:
    accumulator = transport.create_accumulator()
    accumulator.add(build_manifest_records(meta_topic, manifest, now))
    await (await transport.create_producer(None)).send(accumulator)
