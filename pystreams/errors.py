"""Everything that pystreams raises on purpose."""


class StreamsError(Exception):
    """The base of all pystreams errors."""


class ConfigError(StreamsError, ValueError):
    """A setting is invalid, or the cluster cannot honour it."""


class TopologyError(StreamsError):
    """The topology cannot be built or run as written."""


class CoPartitioningError(TopologyError):
    """The two sides of a join keep equal keys in different partitions."""


class UpgradeError(TopologyError):
    """Starting this topology would orphan or misread what an earlier one stored."""


class ApplicationRunningError(StreamsError):
    """A command that needs a stopped application found members in its group."""


class MissingTopicError(StreamsError):
    """A source or sink topic does not exist."""


class SerializationError(StreamsError, ValueError):
    """A value does not fit its serde, or bytes do not decode."""


class RecordTooLargeError(StreamsError):
    """A record is larger than its topic accepts."""


class ProcessingError(StreamsError):
    """A record could not be processed. `__cause__` is the original exception.

    Each keyword argument is also an attribute, and is None if unknown.

    Args:
        message: The error's text.
        operator: The name of the operator that failed.
        topic: The record's topic.
        partition: Its partition.
        offset: Its offset.
    """

    def __init__(
        self,
        message: str,
        *,
        operator: str | None = None,
        topic: str | None = None,
        partition: int | None = None,
        offset: int | None = None,
    ) -> None:
        super().__init__(message)
        self.operator = operator
        self.topic = topic
        self.partition = partition
        self.offset = offset


class UnreadableBatchError(ProcessingError):
    """A batch of records is damaged. No error policy skips it."""


class StateError(StreamsError):
    """Local state is locked, unreadable or unwritable. Never blamed on a record."""


class StoreNotReadyError(StreamsError):
    """The store cannot be queried right now, as during a restore. Try again."""


class OffsetError(StreamsError):
    """The position to read from is no longer, or not yet, in the log."""


class UnavailableError(StreamsError):
    """A broker, registry or object store did not answer in time. Never blamed on a record."""


class AccessError(StreamsError):
    """A server refused the credentials or the operation. Never blamed on a record."""


class CorruptStateError(StateError):
    """Local state is damaged. The runtime rebuilds it from the changelogs."""
