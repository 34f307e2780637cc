"""Takes over the offsets and stores of a stopped Java Kafka Streams application."""

from collections.abc import Collection, Mapping
from itertools import chain

from pystreams.durations import NO_TIME
from pystreams.errors import ConfigError, UpgradeError
from pystreams.record import TopicPartition
from pystreams.runtime.changes.java_application import JavaApplication
from pystreams.runtime.changes.java_store import JavaStoreConverter, load_latest_records
from pystreams.runtime.changes.placement import list_key_groups
from pystreams.runtime.changes.session import Change, ChangeSession
from pystreams.runtime.changes.task_times import merge_clocks
from pystreams.runtime.offset_metadata import OffsetMetadata, get_clock_key
from pystreams.runtime.restoration.migrations import key_groups
from pystreams.runtime.restoration.migrations.fenced_writer import Positions
from pystreams.runtime.restoration.migrations.key_groups import KeyGroup, Locate
from pystreams.runtime.restoration.migrations.rewrite import Rewrite
from pystreams.runtime.topics.manifest import Manifest
from pystreams.state.accumulator_rows import AccumulatorSerde
from pystreams.state.spec import StoreSpec
from pystreams.topology.layout import RESET_HINT
from pystreams.topology.timing import STREAM_CLOCK, store_clock


def plan_import(
    session: ChangeSession, java_id: str, store_names: Mapping[str, str], ignored: Collection[str]
) -> Change | None:
    """`store_names` maps Java's names to this application's; equal names need no entry. `ignored`
    has stores of either side, and topics. Return None if the import has been done already.

    Raise `UpgradeError` for what cannot be carried over, and `ApplicationRunningError`.
    """
    application_id = session.worker.config.application_id
    if java_id == application_id:
        raise ConfigError(
            f"the application needs another application_id than {java_id!r}, so that the Java "
            "application's group and topics stay as they are"
        )
    if session.manifest.imported_from == java_id:
        return None
    if any(start.is_committed for start in session.fetch_positions().values()) or _has_state(
        session
    ):
        raise UpgradeError(
            f"{application_id} already has offsets or state, and an import needs a new "
            f"application. {RESET_HINT}"
        )
    return _JavaImport(session, JavaApplication(session, java_id, ignored), ignored).plan(
        store_names
    )


def _has_state(session: ChangeSession) -> bool:
    transport, topics = session.worker.transport, session.worker.layout.changelogs.values()
    changelogs = [partition for topic in topics for partition in session.list_partitions(topic)]
    return bool(changelogs) and any(
        transport.run(transport.list_offsets(changelogs, "end")).values()
    )


class _JavaImport:
    def __init__(
        self, session: ChangeSession, java: JavaApplication, ignored: Collection[str]
    ) -> None:
        self._session, self._java, self._ignored = session, java, ignored
        self._worker = worker = session.worker
        self._specs = {
            store: worker.plan.graph.stores[store] for store in worker.plan.logged_stores
        }
        self._groups = {
            store: group for group in list_key_groups(session) for store in group.stores
        }
        self._converters: dict[str, JavaStoreConverter] = {}
        self._summary: list[str] = []

    def plan(self, store_names: Mapping[str, str]) -> Change:
        java, rewrite = self._java, Rewrite(self._worker, self._session.scratch)
        offsets = self._get_source_offsets()
        java.require_drained()
        java_names = self._match_stores(store_names)
        for store, spec in self._specs.items():
            if java_name := java_names.get(store):
                self._import_store(spec, java_name)
            elif store not in self._ignored and spec.kind not in ("join", "buffer"):
                self._rebuild_table(spec, offsets)
            else:
                self._summary.append(f"leave store {store} empty")
        java.require_unchanged()
        diffs = (
            rewrite.diff_partition(self._specs[store], changelog)
            for store in self._converters
            for changelog in rewrite.list_changelogs(store)
        )

        def update_manifest(manifest: Manifest) -> None:
            manifest.imported_from = java.id

        positions = self._build_positions(offsets)
        records = chain.from_iterable(diffs)
        return Change(self._summary, records, positions, update_manifest=update_manifest)

    def _get_source_offsets(self) -> dict[TopicPartition, int]:
        worker, commits = self._worker, self._java.commits
        offsets: dict[TopicPartition, int] = {}
        inputs = {p.topic for task in worker.layout.tasks for p in worker.layout.get_inputs(task)}
        for topic in filter(inputs.__contains__, worker.layout.external):
            partitions = self._session.list_partitions(topic)
            if commits.keys().isdisjoint(partitions):
                self._summary.append(f"leave topic {topic} to start_from, as Java has not read it")
                continue
            starts = worker.transport.run(worker.transport.list_offsets(partitions, "start"))
            offsets |= {p: commits[p].offset if p in commits else starts[p] for p in partitions}
            self._summary.append(f"take over the offsets of topic {topic}")
        if not offsets:
            raise UpgradeError(
                f"group {self._java.id!r} has no offsets for {', '.join(worker.layout.external)}: "
                "check --from. Brokers delete a stopped group's offsets after a week, by default"
            )
        return offsets

    def _match_stores(self, store_names: Mapping[str, str]) -> dict[str, str]:
        """Return Java's store names by this application's."""
        changelogs, specs = self._java.changelogs, self._specs
        for old, new in store_names.items():
            for name, known, owner in ((old, changelogs, self._java.id), (new, specs, "the app")):
                if name not in known:
                    raise ConfigError(
                        f"--store {old}={new}: {owner} has no store {name!r} with a changelog. "
                        f"It has: {', '.join(sorted(known)) or 'none'}"
                    )
        matches = {new: old for old, new in store_names.items()}
        if len(matches) < len(store_names):
            raise ConfigError("two --store options name the same store of the app")
        unmatched = changelogs.keys() - store_names.keys()
        matches = {name: name for name in unmatched & specs.keys()} | matches
        for name in sorted(changelogs.keys() - set(matches.values())):
            if not self._is_empty(name):
                raise UpgradeError(
                    f"Java's store {name!r} has entries, and no store here takes them. Give "
                    f"--store {name}=NEW, or --ignore {name} to go without them. The buffers of "
                    "joins and of suppress cannot be imported"
                )
        return matches

    def _is_empty(self, java_name: str) -> bool:
        spec = StoreSpec("unmatched", "buffer")
        for partition, end in self._get_changelog_ends(java_name).items():
            backend = self._session.scratch.get_backend(java_name, spec, partition.partition)
            load_latest_records(self._session, partition, end, backend)
            if backend.read_page(b"", None, False, 1):
                return False
        return True

    def _get_changelog_ends(self, java_name: str) -> dict[TopicPartition, int]:
        partitions = self._session.list_partitions(self._java.changelogs[java_name])
        return {partition: self._java.end_offsets[partition] for partition in partitions}

    def _import_store(self, spec: StoreSpec, java_name: str) -> None:
        topic, transport = self._java.changelogs[java_name], self._worker.transport
        is_sliding = "sliding windows" in spec.purpose
        is_agg = isinstance(spec.values, AccumulatorSerde)
        if (
            spec.kind in ("versioned", "join", "buffer")
            or is_sliding
            or is_agg
            or spec.shifted_windows
        ):
            raise UpgradeError(
                f"store {spec.name!r} holds {spec.signature}, which cannot be imported. Give "
                f"--ignore {java_name} --ignore {spec.name} to start with it empty"
            )
        # Java gives only the changelogs of window and session stores a time retention.
        config = transport.run(transport.describe_topic_configs([topic]))[topic]
        policy = config.get("cleanup.policy")
        if policy and ("delete" in policy) == (spec.kind == "key_value"):
            raise UpgradeError(
                f"store {spec.name!r} is a {spec.kind} store, but Java's {java_name!r} is not: "
                f"its changelog has cleanup.policy={policy}"
            )
        self._convert(spec, java_name, topic, self._get_changelog_ends(java_name))

    def _rebuild_table(self, spec: StoreSpec, offsets: Mapping[TopicPartition, int]) -> None:
        """Java keeps no changelog for a table that nothing looks up, or with optimization on."""
        topic = spec.purpose.removeprefix("the rows of ")
        if topic == spec.purpose or spec.kind != "key_value":
            raise UpgradeError(
                f"no store of {self._java.id} is given for store {spec.name!r}. Give --store "
                f"OLD={spec.name}, or --ignore {spec.name} to start with it empty. Java's stores: "
                f"{', '.join(sorted(self._java.changelogs)) or 'none'}"
            )
        ends = {partition: end for partition, end in offsets.items() if partition.topic == topic}
        self._convert(spec, "", topic, ends)

    def _convert(
        self, spec: StoreSpec, java_name: str, topic: str, ends: Mapping[TopicPartition, int]
    ) -> None:
        locate = self._bind_locator(spec, self._groups[spec.name], topic)
        converter = JavaStoreConverter(self._session, self._java, spec, java_name, topic, locate)
        converter.convert(ends)
        self._converters[spec.name] = converter
        self._summary.append(f"copy {converter.entry_count:,} entries from {topic} to {spec.name}")

    def _bind_locator(self, spec: StoreSpec, group: KeyGroup, topic: str) -> Locate | None:
        """Return None if the entries stay in the partitions that they have in `topic`."""
        worker, layout = self._worker, self._worker.layout
        is_repartitioned = all(source in layout.repartitions for source in group.sources)
        has_record_keys = spec.purpose != StoreSpec.purpose  # a processor may use any keys
        if is_repartitioned and has_record_keys:
            return key_groups.bind_spec_locator(worker, group, spec)
        java_count = self._session.partition_counts[topic]
        if java_count != (count := layout.partitions[layout.changelogs[spec.name]]):
            raise UpgradeError(
                f"topic {topic!r} has {java_count} partitions, but store {spec.name!r} has {count}"
            )
        first_topic = layout.topics[group.sources[0]][0]
        if is_repartitioned and worker.destinations.get(first_topic).is_placed_canonically:
            raise UpgradeError(
                f"store {spec.name!r} belongs to a processor behind {first_topic!r}, whose keys "
                "have other partitions here than in Java"
            )
        return None

    def _build_positions(self, offsets: Mapping[TopicPartition, int]) -> Positions:
        """Java does not store its operators' clocks. Their stores' entries imply them."""
        worker, commits, positions = self._worker, self._java.commits, {}
        for task in worker.layout.tasks:
            inputs, stores = worker.layout.get_inputs(task), worker.layout.get_stores(task)
            converters = {s: self._converters[s] for s in stores if s in self._converters}
            planned = worker.timing.clocks[task.sub_topology]
            times = {p: commits[p].partition_time for p in inputs if p in commits}
            predecessors = {
                n for c in converters.values() for n in c.predecessors.get(task.partition, ())
            }
            predecessor_metadata = []
            for predecessor in predecessors or {task.partition}:
                clocks = {
                    s: c.max_timestamps.get(predecessor, NO_TIME) for s, c in converters.items()
                }
                clocks[STREAM_CLOCK] = max([*(times or clocks).values()], default=NO_TIME)
                for store, converter in converters.items():
                    clocks[store_clock(store)] = converter.max_window_times.get(
                        predecessor, NO_TIME
                    )
                saved = {get_clock_key(n): (t, t) for n, t in clocks.items() if n in planned}
                predecessor_metadata.append(OffsetMetadata(clocks=saved))
            for partition, source in inputs.items():
                if partition in offsets or source in worker.layout.repartitions:
                    time = times.get(partition, NO_TIME)
                    metadata = OffsetMetadata(max_timestamp=time, progress=time)
                    positions[partition] = (
                        offsets.get(partition, 0),
                        merge_clocks(metadata, predecessor_metadata),
                    )
        return positions
