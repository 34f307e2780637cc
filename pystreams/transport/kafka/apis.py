"""Request and response schemas, at versions that Kafka 3.0 to 4.x supports."""

from typing import Any

from aiokafka.protocol.types import (
    Array,
    Boolean,
    Bytes,
    CompactArray,
    CompactString,
    Int8,
    Int16,
    Int32,
    Int64,
    String,
)

from pystreams.transport.kafka.wire import Api, Fields, Uuid, flexible, flexible_array, struct_array

Text = String()
CompactText = CompactString()

READ_UNCOMMITTED, READ_COMMITTED = 0, 1


def _topic_array(**fields: Any) -> Array:
    return struct_array(name=Text, partitions=struct_array(partition=Int32, **fields))


def _flexible_topic_array(**fields: Any) -> Array:
    return flexible_array(name=CompactText, partitions=flexible_array(partition=Int32, **fields))


_ERROR = Fields(throttle_ms=Int32, error=Int16)
_PARTITION_ERRORS = Fields(throttle_ms=Int32, topics=_topic_array(error=Int16))
_MEMBER = {"group": Text, "generation": Int32, "member_id": Text, "instance_id": Text}
_PRODUCER = {"transactional_id": Text, "producer_id": Int64, "epoch": Int16}

# Connecting

API_VERSIONS = Api(
    "ApiVersions",
    18,
    0,
    Fields(),
    Fields(error=Int16, apis=struct_array(key=Int16, min_version=Int16, max_version=Int16)),
)
SASL_HANDSHAKE = Api(
    "SaslHandshake", 17, 1, Fields(mechanism=Text), Fields(error=Int16, mechanisms=Array(Text))
)
SASL_AUTHENTICATE = Api(
    "SaslAuthenticate",
    36,
    1,
    Fields(payload=Bytes),
    Fields(error=Int16, message=Text, payload=Bytes, lifetime_ms=Int64),
)
METADATA = Api(
    "Metadata",
    3,
    10,
    flexible(
        topics=flexible_array(id=Uuid, name=CompactText),
        auto_create=Boolean,
        include_cluster_operations=Boolean,
        include_topic_operations=Boolean,
    ),
    flexible(
        throttle_ms=Int32,
        brokers=flexible_array(id=Int32, host=CompactText, port=Int32, rack=CompactText),
        cluster_id=CompactText,
        controller=Int32,
        topics=flexible_array(
            error=Int16,
            name=CompactText,
            id=Uuid,
            internal=Boolean,
            partitions=flexible_array(
                error=Int16,
                partition=Int32,
                leader=Int32,
                leader_epoch=Int32,
                replicas=CompactArray(Int32),
                isr=CompactArray(Int32),
                offline=CompactArray(Int32),
            ),
            authorized_operations=Int32,
        ),
        authorized_operations=Int32,
    ),
)
FIND_COORDINATOR = Api(
    "FindCoordinator",
    10,
    2,
    Fields(key=Text, type=Int8),
    Fields(throttle_ms=Int32, error=Int16, message=Text, id=Int32, host=Text, port=Int32),
)

# Records

_PRODUCE_RESULT = {"error": Int16, "offset": Int64, "append_time": Int64, "log_start": Int64}

PRODUCE = Api(
    "Produce",
    0,
    8,
    Fields(transactional_id=Text, acks=Int16, timeout_ms=Int32),  # `BatchSender` appends the topics
    Fields(
        topics=_topic_array(
            **_PRODUCE_RESULT,
            record_errors=struct_array(batch_index=Int32, message=Text),
            message=Text,
        ),
        throttle_ms=Int32,
    ),
    lower_versions={7: Fields(topics=_topic_array(**_PRODUCE_RESULT), throttle_ms=Int32)},
)


def _define_fetch(version: int, *, has_rack: bool) -> Api:
    request = Fields(
        replica=Int32,
        wait_ms=Int32,
        min_bytes=Int32,
        max_bytes=Int32,
        isolation=Int8,
        session=Int32,
        session_epoch=Int32,
        topics=_topic_array(leader_epoch=Int32, offset=Int64, log_start=Int64, max_bytes=Int32),
        forgotten=struct_array(name=Text, partitions=Array(Int32)),
        **{"rack": Text} if has_rack else {},
    )
    topics = _topic_array(
        error=Int16,
        high_watermark=Int64,
        last_stable_offset=Int64,
        log_start=Int64,
        aborted=struct_array(producer_id=Int64, first_offset=Int64),
        **{"preferred_replica": Int32} if has_rack else {},
        records=Bytes,
    )
    response = Fields(throttle_ms=Int32, error=Int16, session=Int32, topics=topics)
    return Api("Fetch", 1, version, request, response)


FETCH = _define_fetch(10, has_rack=False)  # only the leader serves it
REPLICA_FETCH = _define_fetch(11, has_rack=True)  # a follower may serve it too
LIST_OFFSETS = Api(
    "ListOffsets",
    2,
    5,
    Fields(replica=Int32, isolation=Int8, topics=_topic_array(leader_epoch=Int32, timestamp=Int64)),
    Fields(
        throttle_ms=Int32,
        topics=_topic_array(error=Int16, timestamp=Int64, offset=Int64, leader_epoch=Int32),
    ),
    lower_versions={4: None},
)
OFFSET_FOR_LEADER_EPOCH = Api(
    "OffsetForLeaderEpoch",
    23,
    3,
    Fields(replica=Int32, topics=_topic_array(current_leader_epoch=Int32, leader_epoch=Int32)),
    Fields(
        throttle_ms=Int32,
        topics=struct_array(
            name=Text,
            partitions=struct_array(
                error=Int16, partition=Int32, leader_epoch=Int32, end_offset=Int64
            ),
        ),
    ),
)
DELETE_RECORDS = Api(
    "DeleteRecords",
    21,
    1,
    Fields(topics=_topic_array(offset=Int64), timeout_ms=Int32),
    Fields(throttle_ms=Int32, topics=_topic_array(log_start=Int64, error=Int16)),
    lower_versions={0: None},
)

# Topics

CREATE_TOPICS = Api(
    "CreateTopics",
    19,
    4,
    Fields(
        topics=struct_array(
            name=Text,
            partitions=Int32,
            replication_factor=Int16,
            assignments=struct_array(partition=Int32, brokers=Array(Int32)),
            config=struct_array(name=Text, value=Text),
        ),
        timeout_ms=Int32,
        validate_only=Boolean,
    ),
    Fields(throttle_ms=Int32, topics=struct_array(name=Text, error=Int16, message=Text)),
)
CREATE_PARTITIONS = Api(
    "CreatePartitions",
    37,
    1,
    Fields(
        topics=struct_array(
            name=Text, partitions=Int32, assignments=struct_array(brokers=Array(Int32))
        ),
        timeout_ms=Int32,
        validate_only=Boolean,
    ),
    Fields(throttle_ms=Int32, topics=struct_array(name=Text, error=Int16, message=Text)),
)
DELETE_TOPICS = Api(
    "DeleteTopics",
    20,
    3,
    Fields(names=Array(Text), timeout_ms=Int32),
    Fields(throttle_ms=Int32, topics=struct_array(name=Text, error=Int16)),
    lower_versions={2: None},
)
DESCRIBE_CONFIGS = Api(
    "DescribeConfigs",
    32,
    2,
    Fields(resources=struct_array(type=Int8, name=Text, keys=Array(Text)), synonyms=Boolean),
    Fields(
        throttle_ms=Int32,
        resources=struct_array(
            error=Int16,
            message=Text,
            type=Int8,
            name=Text,
            config=struct_array(
                name=Text,
                value=Text,
                read_only=Boolean,
                source=Int8,
                sensitive=Boolean,
                synonyms=struct_array(name=Text, value=Text, source=Int8),
            ),
        ),
    ),
)
INCREMENTAL_ALTER_CONFIGS = Api(
    "IncrementalAlterConfigs",
    44,
    0,
    Fields(
        resources=struct_array(
            type=Int8, name=Text, config=struct_array(name=Text, operation=Int8, value=Text)
        ),
        validate_only=Boolean,
    ),
    Fields(
        throttle_ms=Int32, resources=struct_array(error=Int16, message=Text, type=Int8, name=Text)
    ),
)

# Groups

SUBSCRIPTION = Fields(version=Int16, topics=Array(Text), data=Bytes)
ASSIGNMENT = Fields(
    version=Int16, topics=struct_array(name=Text, partitions=Array(Int32)), data=Bytes
)

JOIN_GROUP = Api(
    "JoinGroup",
    11,
    5,
    Fields(
        group=Text,
        session_ms=Int32,
        rebalance_ms=Int32,
        member_id=Text,
        instance_id=Text,
        protocol_type=Text,
        protocols=struct_array(name=Text, subscription=Bytes),
    ),
    Fields(
        throttle_ms=Int32,
        error=Int16,
        generation=Int32,
        protocol=Text,
        leader=Text,
        member_id=Text,
        members=struct_array(member_id=Text, instance_id=Text, subscription=Bytes),
    ),
)
SYNC_GROUP = Api(
    "SyncGroup",
    14,
    3,
    Fields(**_MEMBER, assignments=struct_array(member_id=Text, assignment=Bytes)),
    Fields(throttle_ms=Int32, error=Int16, assignment=Bytes),
)
HEARTBEAT = Api("Heartbeat", 12, 3, Fields(**_MEMBER), _ERROR)
LEAVE_GROUP = Api(
    "LeaveGroup",
    13,
    3,
    Fields(group=Text, members=struct_array(member_id=Text, instance_id=Text)),
    Fields(
        throttle_ms=Int32,
        error=Int16,
        members=struct_array(member_id=Text, instance_id=Text, error=Int16),
    ),
)
DESCRIBE_GROUPS = Api(
    "DescribeGroups",
    15,
    2,
    Fields(groups=Array(Text)),
    Fields(
        throttle_ms=Int32,
        groups=struct_array(
            error=Int16,
            name=Text,
            state=Text,
            protocol_type=Text,
            protocol=Text,
            members=struct_array(
                member_id=Text, client_id=Text, host=Text, subscription=Bytes, assignment=Bytes
            ),
        ),
    ),
)
DELETE_GROUPS = Api(
    "DeleteGroups",
    42,
    1,
    Fields(groups=Array(Text)),
    Fields(throttle_ms=Int32, groups=struct_array(name=Text, error=Int16)),
)
OFFSET_COMMIT = Api(
    "OffsetCommit",
    8,
    7,
    Fields(**_MEMBER, topics=_topic_array(offset=Int64, leader_epoch=Int32, metadata=Text)),
    _PARTITION_ERRORS,
)
OFFSET_FETCH = Api(
    "OffsetFetch",
    9,
    7,
    flexible(
        group=CompactText,
        topics=flexible_array(name=CompactText, partitions=CompactArray(Int32)),
        stable=Boolean,
    ),
    flexible(
        throttle_ms=Int32,
        topics=_flexible_topic_array(
            offset=Int64, leader_epoch=Int32, metadata=CompactText, error=Int16
        ),
        error=Int16,
    ),
)

# Transactions

INIT_PRODUCER_ID = Api(
    "InitProducerId",
    22,
    1,
    Fields(transactional_id=Text, timeout_ms=Int32),
    Fields(throttle_ms=Int32, error=Int16, producer_id=Int64, epoch=Int16),
)
BUMP_PRODUCER_EPOCH = Api(
    "InitProducerId",
    22,
    3,  # the first version that checks the current producer id and epoch
    flexible(transactional_id=CompactText, timeout_ms=Int32, producer_id=Int64, epoch=Int16),
    flexible(throttle_ms=Int32, error=Int16, producer_id=Int64, epoch=Int16),
)
ADD_PARTITIONS_TO_TXN = Api(
    "AddPartitionsToTxn",
    24,
    2,
    Fields(**_PRODUCER, topics=struct_array(name=Text, partitions=Array(Int32))),
    _PARTITION_ERRORS,
    lower_versions={1: None},
)
ADD_OFFSETS_TO_TXN = Api(
    "AddOffsetsToTxn", 25, 2, Fields(**_PRODUCER, group=Text), _ERROR, lower_versions={1: None}
)
TXN_OFFSET_COMMIT = Api(
    "TxnOffsetCommit",
    28,
    3,  # the first version with the group generation
    flexible(
        transactional_id=CompactText,
        group=CompactText,
        producer_id=Int64,
        epoch=Int16,
        generation=Int32,
        member_id=CompactText,
        instance_id=CompactText,
        topics=_flexible_topic_array(offset=Int64, leader_epoch=Int32, metadata=CompactText),
    ),
    flexible(throttle_ms=Int32, topics=_flexible_topic_array(error=Int16)),
)
END_TXN = Api(
    "EndTxn", 26, 2, Fields(**_PRODUCER, commit=Boolean), _ERROR, lower_versions={1: None}
)
DESCRIBE_TRANSACTIONS = Api(
    "DescribeTransactions",
    65,
    0,
    flexible(ids=CompactArray(CompactText)),
    flexible(
        throttle_ms=Int32,
        transactions=flexible_array(
            error=Int16,
            id=CompactText,
            state=CompactText,
            timeout_ms=Int32,
            started_at=Int64,
            producer_id=Int64,
            epoch=Int16,
            topics=flexible_array(name=CompactText, partitions=CompactArray(Int32)),
        ),
    ),
)
WRITE_TXN_MARKERS = Api(
    "WriteTxnMarkers",
    27,
    1,
    flexible(
        markers=flexible_array(
            producer_id=Int64,
            epoch=Int16,
            commit=Boolean,
            topics=flexible_array(name=CompactText, partitions=CompactArray(Int32)),
            coordinator_epoch=Int32,
        )
    ),
    flexible(markers=flexible_array(producer_id=Int64, topics=_flexible_topic_array(error=Int16))),
)
LIST_TRANSACTIONS = Api(
    "ListTransactions",
    66,
    0,
    flexible(states=CompactArray(CompactText), producer_ids=CompactArray(Int64)),
    flexible(
        throttle_ms=Int32,
        error=Int16,
        unknown_states=CompactArray(CompactText),
        transactions=flexible_array(id=CompactText, producer_id=Int64, state=CompactText),
    ),
)
