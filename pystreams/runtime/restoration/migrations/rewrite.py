"""What a format migration and a rescale share: changelogs copied to the scratch space, and keys
that change partition together with their unread records and foreign-key addresses."""

from collections.abc import Callable, Iterator

from pystreams.operators.foreign_key import join_address, split_address, split_request
from pystreams.record import Outgoing, TopicPartition
from pystreams.runtime.restoration.migrations import key_groups
from pystreams.runtime.restoration.migrations.key_groups import KeyGroup, Locate
from pystreams.runtime.restoration.migrations.redo_log import batch_records
from pystreams.runtime.restoration.migrations.scratch import ScratchSpace
from pystreams.runtime.restoration.migrations.store_converter import ConvertAddress
from pystreams.runtime.topics.meta_topic import scan_partition
from pystreams.runtime.worker_context import WorkerContext
from pystreams.state.backend import Backend
from pystreams.state.keys import bind_canonicalizer
from pystreams.state.layout import scan
from pystreams.state.spec import StoreSpec
from pystreams.topology.merge_groups import ForeignKeyTopics, find_foreign_key_joins


class Rewrite:
    """A store's entries are in the scratch space twice: as they are ("old"), and as they are to be
    ("new"). Its generators yield between blocking calls."""

    def __init__(self, worker: WorkerContext, scratch: ScratchSpace) -> None:
        self._worker, self._scratch = worker, scratch
        self._plan, self._layout = worker.plan, worker.layout
        self._joins = find_foreign_key_joins(self._plan)
        self._incomplete_changelogs: set[TopicPartition] = set()
        self.moved_groups: list[KeyGroup] = []

    def load_changelog(self, changelog: TopicPartition, *backends: Backend) -> Iterator[None]:
        for batch in batch_records(self._read_records(changelog, self._fetch_range(changelog)[0])):
            for backend in backends:
                backend.write({key or b"": value for _, _, key, value, _ in batch}, None)
            yield

    def diff_partition(self, spec: StoreSpec, changelog: TopicPartition) -> Iterator[Outgoing]:
        old, new = (
            self._scratch.get_backend(role, spec, changelog.partition) for role in ("old", "new")
        )
        now, is_incomplete = self._worker.wall_clock(), changelog in self._incomplete_changelogs
        for key, value in scan(new, b"", None):
            if is_incomplete or old.get(key) != value:
                yield changelog, now, key, value, []
        for key, _ in scan(old, b"", None):
            if new.get(key) is None:
                yield changelog, now, key, None, []

    def list_changelogs(self, store: str) -> list[TopicPartition]:
        topic = self._layout.changelogs[store]
        return [TopicPartition(topic, number) for number in range(self._layout.partitions[topic])]

    def _fetch_range(self, partition: TopicPartition) -> tuple[int, int]:
        transport = self._worker.transport
        start = transport.run(transport.list_offsets([partition], "start"))[partition]
        return start, transport.run(transport.list_offsets([partition], "end"))[partition]

    def _read_records(self, partition: TopicPartition, offset: int) -> Iterator[Outgoing]:
        end = self._fetch_range(partition)[1]
        for record in scan_partition(self._worker.transport, partition, offset, end):
            yield partition, record.timestamp, record.key, record.value, list(record.headers)

    def _find_moved_group(self, spec: StoreSpec) -> KeyGroup | None:
        return next((group for group in self.moved_groups if spec.name in group.stores), None)

    def _bind_subscription_converter(self, spec: StoreSpec) -> ConvertAddress | None:
        join = next((each for each in self._joins if each.join.subscriptions == spec.name), None)
        return self._bind_address_converter(join) if join else None

    def _bind_left_locator(self, join: ForeignKeyTopics) -> Locate | None:
        for group in self.moved_groups:
            if join.answers in group.answer_sources:
                serde, topic = join.join.left_key_serde, self._layout.repartitions[join.answers]
                return key_groups.bind_store_locator(
                    self._worker, group, serde, topic, by_spelling=False
                )
        return None

    def _bind_address_converter(self, join: ForeignKeyTopics) -> ConvertAddress:
        locate = self._bind_left_locator(join)
        canonicalize = bind_canonicalizer(join.join.left_key_serde, join.answers) or bytes

        def convert_address(address: bytes) -> tuple[bytes, bytes]:
            partition, key = split_address(address)
            partition = locate(key) if locate else partition
            return join_address(partition, canonicalize(key)), join_address(partition, key)

        return convert_address

    def _bind_record_converter(self, source: str) -> Callable[[Outgoing], Outgoing] | None:
        """Return None if the unread records of this repartition source can stay as they are."""
        join = next((j for j in self._joins if source in (j.requests, j.answers)), None)
        has_moved_address = join and self._bind_left_locator(join)
        convert_address = self._bind_address_converter(join) if join and has_moved_address else None
        is_answer = join is not None and source == join.answers
        group = next((group for group in self.moved_groups if source in group.sources), None)
        locate = key_groups.bind_record_locator(self._worker, group, source) if group else None

        def convert_record(record: Outgoing) -> Outgoing:
            (topic, number), timestamp, key, value, headers = record
            if convert_address and is_answer and key:
                key = convert_address(key)[1]
                number = split_address(key)[0]
            elif convert_address and value:  # a request, which ends with an address
                address = split_request(value)[1]
                value = value.removesuffix(address) + convert_address(address)[1]
            if locate and key is not None:
                number = locate(key)
            return TopicPartition(topic, number), timestamp, key, value, headers

        return convert_record if locate or convert_address else None
