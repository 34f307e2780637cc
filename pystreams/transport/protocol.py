"""The interface between the runtime and a partitioned log.

Coroutines run as jobs, through `Transport.start` or `Transport.run`. On Kafka a job runs on the
I/O thread; in memory nothing suspends, so it completes immediately. A job may therefore await only
this protocol. Plain methods are called from the task thread and never block, except `run`, `wait`
and `close`.

Coroutines retry retriable errors and raise `UnavailableError` after the transport's deadline.
They raise `AccessError` immediately.
"""

import re
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal, NamedTuple, Protocol

from pystreams.errors import StreamsError
from pystreams.record import Headers, Outgoing, TopicPartition

# The log start offset, the last stable offset, or the high watermark.
OffsetSpec = Literal["start", "stable", "end"]

NO_LEADER_EPOCH = -1


class CommitFailedError(StreamsError):
    """The commit was fenced or aborted, or its outcome is unknown. Reset the producer."""


class RawRecord(Protocol):
    @property
    def offset(self) -> int: ...
    @property
    def timestamp(self) -> int: ...
    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def headers(self) -> Headers: ...


class FetchedRecords(NamedTuple):
    """Committed records in offset order. Empty if the range held only markers."""

    records: Iterable[RawRecord]  # can be iterated once
    next_offset: int  # after these records, and any markers or aborted records that follow


class TopicInfo(NamedTuple):
    partitions: int
    id: str  # changes when a topic is deleted and created again


class NewTopic(NamedTuple):
    name: str
    partitions: int
    config: Mapping[str, str]
    optional_config_names: Collection[str] = ()  # omitted if the cluster rejects `config`


def has_configs(actual: Mapping[str, str], expected: Mapping[str, str]) -> bool:
    """Brokers report values in their own spelling, such as 1.0 for 1."""

    def normalize(value: str) -> object:
        try:
            return Decimal(value)
        except ArithmeticError:
            return value.replace(" ", "").casefold()

    return all(normalize(actual.get(n, "")) == normalize(value) for n, value in expected.items())


class OffsetAndMetadata(NamedTuple):
    offset: int
    metadata: str
    leader_epoch: int = NO_LEADER_EPOCH  # from `PartitionReader.get_leader_epoch`


class MemberAssignment(NamedTuple):
    """The group leader's assignment for one member."""

    partitions: Sequence[TopicPartition]  # only for display by Kafka's tools
    data: bytes


class Generation(NamedTuple):
    """A member's identity in one generation of a group. The broker fences commits by it."""

    group: str
    number: int
    member_id: str
    instance_id: str | None
    data: bytes  # of this member's `MemberAssignment`


class Outage(NamedTuple):
    """A series of failures that are still being retried."""

    began_at: float  # on the monotonic clock
    reason: str


class TransactionScope(NamedTuple):
    """Everything that the transactions of an application's workers can include."""

    transactional_id_pattern: re.Pattern[str]  # fully matches their ids, and no others
    group: str
    input_topics: Collection[str]  # whose offsets they commit
    output_topics: Collection[str] | None  # None if they can write to any topic


# Returns the latest generation in which the member still owns the partitions being committed, or
# None while a join is in progress.
GenerationSupplier = Callable[[], Generation | None]

# Maps subscription data by member id to assignments by member id.
Assignor = Callable[[Mapping[str, bytes]], Mapping[str, MemberAssignment]]


class Job[T](Protocol):
    def done(self) -> bool: ...

    def result(self) -> T:
        """Return the coroutine's result or raise its exception. Requires `done()`."""

    def cancel(self) -> object: ...


class PartitionReader(Protocol):
    """Prefetches one partition in the background, with read_committed isolation."""

    def poll(self) -> FetchedRecords | None:
        """Return the next prefetched records, if any.

        Raises `OffsetError` if the position is out of range or the log was truncated below it,
        and any other error that stopped the reader.
        """

    @property
    def is_caught_up(self) -> bool:
        """True if nothing is prefetched, and the latest fetch from the partition's leader reached
        the last stable offset. False while that is unknown."""

    @property
    def high_watermark(self) -> int:
        """From the latest fetch; -1 before the first."""

    @property
    def last_stable_offset(self) -> int:
        """From the latest fetch; -1 before the first. A transaction is open at this offset if it
        is below `high_watermark`."""

    def get_leader_epoch(self, offset: int) -> int:
        """Return the leader epoch of the records before `offset`, or `NO_LEADER_EPOCH`."""

    def close(self) -> None: ...


class RecordAccumulator(Protocol):
    """Records that wait for a commit, in the format in which they are sent."""

    def add(self, records: Sequence[Outgoing]) -> None: ...

    def add_entries(
        self, partition: TopicPartition, timestamp: int, entries: Mapping[bytes, bytes | None]
    ) -> None:
        """Add a record without headers for each key and value."""

    @property
    def size(self) -> int:
        """The approximate size in bytes; 0 only when empty."""


class TransactionalProducer(Protocol):
    """Sends records and commits offsets, in one transaction if it has a transactional id."""

    @property
    def is_throttled(self) -> bool:
        """True if a broker throttled the latest `send` that had records."""

    def get_leader_epoch(self, partition: TopicPartition) -> int:
        """Return the leader epoch just after the last commit that wrote to `partition`, or
        `NO_LEADER_EPOCH`. It comes from metadata, so in rare cases it is too low."""

    async def send(self, *accumulators: RecordAccumulator) -> dict[TopicPartition, int]:
        """Wait until all records are acknowledged, and return the offset after each partition's
        last one. Raises `CommitFailedError`, `RecordTooLargeError` or `MissingTopicError`."""

    async def commit(
        self,
        offsets: Mapping[TopicPartition, OffsetAndMetadata],
        generation: Generation,
        get_generation: GenerationSupplier | None = None,
    ) -> None:
        """Commit `offsets` and all sent records. Raises `CommitFailedError` if `generation` has
        ended, or if any send since the last commit or reset failed.

        If `get_generation` supplies a successor of `generation`, the commit continues in that one.
        """

    async def reset(self) -> None:
        """Abort any open transaction, unless its commit has started, and get a new epoch."""


class Membership(Protocol):
    """Membership of a consumer group, with background heartbeats from `join` to `leave`."""

    # Called on the I/O thread after each heartbeat that the coordinator answers.
    heartbeat_listener: Callable[[], None] | None

    @property
    def must_rejoin(self) -> bool:
        """True before the first join, during a rebalance, and after membership is lost."""

    async def join(self, topics: Collection[str], data: bytes, assign: Assignor) -> Generation:
        """Join or rejoin. `data` that differs from the last join's starts a rebalance."""

    async def remove_member(self, member_id: str) -> None:
        """Remove a dead member, so that the group does not wait for its session timeout."""

    async def leave(self, *, is_final: bool = False) -> None:
        """Stop heartbeats, and leave the group immediately. A member with an instance id stays
        until its session ends, unless this `is_final`."""


class Transport(Protocol):
    def start[T](self, job: Coroutine[Any, Any, T]) -> Job[T]: ...

    def run[T](self, job: Coroutine[Any, Any, T]) -> T:
        """Start a job and block until it completes."""

    def wait(self, seconds: float) -> None:
        """Block until, since the last wait, a job has completed, a reader or the membership has
        changed state, or `wake` was called."""

    def wake(self) -> None:
        """End a `wait`. Thread-safe."""

    def get_outage(self) -> Outage | None:
        """Return the longest ongoing failure to use a broker. Thread-safe."""

    def close(self) -> None:
        """Cancel all jobs and release all resources. Thread-safe and idempotent."""

    def open_reader(
        self,
        partition: TopicPartition,
        offset: int,
        leader_epoch: int = NO_LEADER_EPOCH,
        *,
        allows_follower: bool = False,
    ) -> PartitionReader:
        """`leader_epoch` lets the reader detect an earlier truncation below `offset`.

        With `allows_follower`, a replica in the client's rack may serve it. The reader's
        `is_caught_up` and end offsets are then that replica's, which may lag the leader's.
        """

    def create_accumulator(self) -> RecordAccumulator: ...

    def create_membership(self, group: str, instance_id: str | None = None) -> Membership: ...

    async def create_producer(
        self, transactional_id: str | None, get_scope: Callable[[], TransactionScope] | None = None
    ) -> TransactionalProducer:
        """Abort the open transaction of any earlier producer with `transactional_id`.

        With `get_scope`, which is called from jobs, the producer also repairs the transaction
        markers that a broker lost for dead producers in that scope. Raises `ConfigError` if the
        cluster cannot host transactions.
        """

    async def get_cluster_id(self) -> str: ...

    async def describe_topics(self, names: Collection[str] | None = None) -> dict[str, TopicInfo]:
        """Describe those of `names` that exist, or all topics that the client may describe.

        Never creates a topic. Raises `AccessError` if one of `names` may not be described.
        """

    async def create_topics(self, topics: Collection[NewTopic]) -> None:
        """Return when they are usable. An existing topic is not changed."""

    async def create_partitions(self, partition_counts: Mapping[str, int]) -> None:
        """Grow each topic to at least that many partitions, and return when they are usable."""

    async def delete_topics(self, names: Collection[str]) -> None: ...

    async def describe_topic_configs(self, names: Collection[str]) -> dict[str, dict[str, str]]:
        """Return the effective configs. They are empty without the DescribeConfigs ACL."""

    async def alter_topic_configs(self, configs: Mapping[str, Mapping[str, str]]) -> None:
        """Set these configs of each topic, and keep its others. Needs the AlterConfigs ACL."""

    async def list_offsets(
        self, partitions: Collection[TopicPartition], spec: OffsetSpec
    ) -> dict[TopicPartition, int]: ...

    async def find_offsets_by_time(
        self, partitions: Collection[TopicPartition], timestamp: int
    ) -> dict[TopicPartition, int]:
        """Return each partition's first offset whose timestamp is at least `timestamp`.
        Partitions without one are omitted."""

    async def find_truncations(
        self, positions: Mapping[TopicPartition, OffsetAndMetadata]
    ) -> dict[TopicPartition, int]:
        """For each log that was truncated below its position, return an offset below which it is
        unchanged. Positions without a leader epoch are not checked."""

    async def fetch_records(self, partition: TopicPartition, offset: int) -> FetchedRecords:
        """Fetch once from `offset`. At the last stable offset, wait briefly and return no records,
        with `next_offset` equal to `offset`. Raises `OffsetError`."""

    async def fetch_committed_offsets(
        self, group: str, partitions: Collection[TopicPartition], *, stable: bool
    ) -> dict[TopicPartition, OffsetAndMetadata]:
        """Partitions without an offset are omitted. `stable` waits for open transactions."""

    async def list_group_members(self, group: str) -> list[str]: ...

    async def delete_group(self, group: str) -> None:
        """Delete an empty group and its offsets, if it exists."""

    async def delete_records(self, before: Mapping[TopicPartition, int]) -> None:
        """Delete the records below these offsets."""
