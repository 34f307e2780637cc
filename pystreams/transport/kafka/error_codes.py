"""Kafka's error codes, and their mapping to exceptions."""

from enum import IntEnum

from pystreams.errors import AccessError, ConfigError, OffsetError, StreamsError


class ErrorCode(IntEnum):
    UNKNOWN_SERVER_ERROR = -1
    OFFSET_OUT_OF_RANGE = 1
    CORRUPT_MESSAGE = 2
    UNKNOWN_TOPIC_OR_PARTITION = 3
    LEADER_NOT_AVAILABLE = 5
    NOT_LEADER_OR_FOLLOWER = 6
    REQUEST_TIMED_OUT = 7
    BROKER_NOT_AVAILABLE = 8
    REPLICA_NOT_AVAILABLE = 9
    MESSAGE_TOO_LARGE = 10
    OFFSET_METADATA_TOO_LARGE = 12
    NETWORK_EXCEPTION = 13
    COORDINATOR_LOAD_IN_PROGRESS = 14
    COORDINATOR_NOT_AVAILABLE = 15
    NOT_COORDINATOR = 16
    INVALID_TOPIC = 17
    RECORD_LIST_TOO_LARGE = 18
    NOT_ENOUGH_REPLICAS = 19
    NOT_ENOUGH_REPLICAS_AFTER_APPEND = 20
    ILLEGAL_GENERATION = 22
    INCONSISTENT_GROUP_PROTOCOL = 23
    INVALID_GROUP_ID = 24
    UNKNOWN_MEMBER_ID = 25
    INVALID_SESSION_TIMEOUT = 26
    REBALANCE_IN_PROGRESS = 27
    INVALID_COMMIT_OFFSET_SIZE = 28
    TOPIC_AUTHORIZATION_FAILED = 29
    GROUP_AUTHORIZATION_FAILED = 30
    CLUSTER_AUTHORIZATION_FAILED = 31
    INVALID_TIMESTAMP = 32
    UNSUPPORTED_SASL_MECHANISM = 33
    TOPIC_ALREADY_EXISTS = 36
    INVALID_PARTITIONS = 37
    INVALID_REPLICATION_FACTOR = 38
    INVALID_CONFIG = 40
    NOT_CONTROLLER = 41
    INVALID_REQUEST = 42
    POLICY_VIOLATION = 44
    OUT_OF_ORDER_SEQUENCE_NUMBER = 45
    DUPLICATE_SEQUENCE_NUMBER = 46
    INVALID_PRODUCER_EPOCH = 47
    INVALID_TXN_STATE = 48
    INVALID_PRODUCER_ID_MAPPING = 49
    INVALID_TRANSACTION_TIMEOUT = 50
    CONCURRENT_TRANSACTIONS = 51
    TRANSACTION_COORDINATOR_FENCED = 52
    TRANSACTIONAL_ID_AUTHORIZATION_FAILED = 53
    OPERATION_NOT_ATTEMPTED = 55
    KAFKA_STORAGE_ERROR = 56
    UNKNOWN_PRODUCER_ID = 59
    NON_EMPTY_GROUP = 68
    GROUP_ID_NOT_FOUND = 69
    LISTENER_NOT_FOUND = 72
    TOPIC_DELETION_DISABLED = 73
    FENCED_LEADER_EPOCH = 74
    UNKNOWN_LEADER_EPOCH = 75
    OFFSET_NOT_AVAILABLE = 78
    MEMBER_ID_REQUIRED = 79
    GROUP_MAX_SIZE_REACHED = 81
    FENCED_INSTANCE_ID = 82
    INVALID_RECORD = 87
    UNSTABLE_OFFSET_COMMIT = 88
    THROTTLING_QUOTA_EXCEEDED = 89
    PRODUCER_FENCED = 90
    UNKNOWN_TOPIC_ID = 100
    INCONSISTENT_TOPIC_ID = 103
    TRANSACTIONAL_ID_NOT_FOUND = 105
    STALE_MEMBER_EPOCH = 113
    TRANSACTION_ABORTABLE = 120


class RetriableError(Exception):
    """The request can be retried. `code` is None after a connection failure or a timeout."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class BrokerError(StreamsError):
    """The broker returned an error code that is not retriable."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


class UnsupportedApiError(ConfigError):
    """The broker supports no version of a request that we can send."""


# A new group generation or a new producer epoch resolves these.
FENCING_CODES = frozenset(
    {
        ErrorCode.DUPLICATE_SEQUENCE_NUMBER,
        ErrorCode.FENCED_INSTANCE_ID,
        ErrorCode.GROUP_ID_NOT_FOUND,
        ErrorCode.ILLEGAL_GENERATION,
        ErrorCode.INVALID_PRODUCER_EPOCH,
        ErrorCode.INVALID_PRODUCER_ID_MAPPING,
        ErrorCode.INVALID_TXN_STATE,
        ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER,
        ErrorCode.PRODUCER_FENCED,
        ErrorCode.REBALANCE_IN_PROGRESS,
        ErrorCode.STALE_MEMBER_EPOCH,
        ErrorCode.TRANSACTION_ABORTABLE,
        ErrorCode.TRANSACTION_COORDINATOR_FENCED,
        ErrorCode.UNKNOWN_MEMBER_ID,
        ErrorCode.UNKNOWN_PRODUCER_ID,
    }
)
# Retriable on the same broker, without a metadata refresh.
BUSY_CODES = frozenset(
    {
        ErrorCode.CONCURRENT_TRANSACTIONS,
        ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
        ErrorCode.OPERATION_NOT_ATTEMPTED,
        ErrorCode.THROTTLING_QUOTA_EXCEEDED,
        ErrorCode.UNSTABLE_OFFSET_COMMIT,
    }
)
_RETRIABLE_CODES = BUSY_CODES | {
    ErrorCode.BROKER_NOT_AVAILABLE,
    ErrorCode.COORDINATOR_NOT_AVAILABLE,
    ErrorCode.FENCED_LEADER_EPOCH,
    ErrorCode.INCONSISTENT_TOPIC_ID,
    ErrorCode.KAFKA_STORAGE_ERROR,
    ErrorCode.LEADER_NOT_AVAILABLE,
    ErrorCode.LISTENER_NOT_FOUND,
    ErrorCode.NETWORK_EXCEPTION,
    ErrorCode.NOT_CONTROLLER,
    ErrorCode.NOT_COORDINATOR,
    ErrorCode.NOT_ENOUGH_REPLICAS,
    ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ErrorCode.OFFSET_NOT_AVAILABLE,
    ErrorCode.REPLICA_NOT_AVAILABLE,
    ErrorCode.REQUEST_TIMED_OUT,
    ErrorCode.UNKNOWN_LEADER_EPOCH,
    ErrorCode.UNKNOWN_SERVER_ERROR,  # every request that we send is safe to repeat
    ErrorCode.UNKNOWN_TOPIC_ID,
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
}
_DENIED_RESOURCES = {
    ErrorCode.CLUSTER_AUTHORIZATION_FAILED: "the cluster",
    ErrorCode.GROUP_AUTHORIZATION_FAILED: "the group",
    ErrorCode.TOPIC_AUTHORIZATION_FAILED: "the topic",
    ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: "the transactional id",
}
_CONFIG_REMEDIES = {
    ErrorCode.GROUP_MAX_SIZE_REACHED: "Run fewer workers, or raise the broker's group.max.size.",
    ErrorCode.INCONSISTENT_GROUP_PROTOCOL: (
        "Another kind of consumer is using this group: stop it, or choose another application_id."
    ),
    ErrorCode.INVALID_CONFIG: "Correct the topic's settings.",
    ErrorCode.INVALID_GROUP_ID: "Choose another application_id.",
    ErrorCode.INVALID_PARTITIONS: "The partition count must be at least 1.",
    ErrorCode.INVALID_REPLICATION_FACTOR: "replication_factor must not exceed the broker count.",
    ErrorCode.INVALID_SESSION_TIMEOUT: (
        "session_timeout must lie between the broker's group.min.session.timeout.ms "
        "and group.max.session.timeout.ms."
    ),
    ErrorCode.INVALID_TOPIC: (
        "A topic's name is up to 249 letters, digits, dots, underscores or dashes."
    ),
    ErrorCode.INVALID_TRANSACTION_TIMEOUT: (
        "transaction_timeout must not exceed the broker's transaction.max.timeout.ms."
    ),
    ErrorCode.OFFSET_METADATA_TOO_LARGE: "Raise the broker's offset.metadata.max.bytes.",
    ErrorCode.POLICY_VIOLATION: "The cluster's or the topic's policy forbids it.",
    ErrorCode.TOPIC_DELETION_DISABLED: "Set delete.topic.enable=true on the brokers.",
}
_CODE_NAMES = {code.value: code.name for code in ErrorCode}


def check_error_code(code: int, action: str, detail: str | None = None) -> None:
    """Raise the exception for a non-zero `code`. `action` completes "Cannot ..." in its message."""
    if not code:
        return
    name = _CODE_NAMES.get(code, f"error code {code}")
    reason = f"{name} ({detail})" if detail else name
    if code in _RETRIABLE_CODES:
        raise RetriableError(f"the broker returned {reason}", code)
    message = f"Cannot {action}: the broker returned {reason}."
    if code in _DENIED_RESOURCES:
        raise AccessError(
            f"{message} Grant this user access to {_DENIED_RESOURCES[ErrorCode(code)]}."
        )
    if code in _CONFIG_REMEDIES:
        raise ConfigError(f"{message} {_CONFIG_REMEDIES[ErrorCode(code)]}")
    if code == ErrorCode.OFFSET_OUT_OF_RANGE:
        raise OffsetError(message)
    raise BrokerError(message, code)
