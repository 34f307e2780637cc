"""Admin requests: describe, create and delete topics, and delete records."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

from pystreams.record import TopicPartition
from pystreams.transport.kafka import apis
from pystreams.transport.kafka.cluster import (
    LOOKUP_TIMEOUT_SECONDS,
    Cluster,
    Leader,
    build_metadata_request,
    get_existing_topics,
)
from pystreams.transport.kafka.error_codes import ErrorCode, RetriableError, check_error_code
from pystreams.transport.kafka.offsets import list_offsets
from pystreams.transport.kafka.retries import gather_all
from pystreams.transport.kafka.settings import Address
from pystreams.transport.kafka.wire import Request, group_by_topic, iter_partitions
from pystreams.transport.protocol import NewTopic, TopicInfo, has_configs

log = logging.getLogger(__name__)

_TOPIC_RESOURCE = 2
_SET_CONFIG = 0
_REJECTED_CONFIG_CODES = (
    ErrorCode.INVALID_CONFIG,
    ErrorCode.INVALID_REQUEST,
    ErrorCode.POLICY_VIOLATION,
)


async def describe_topics(cluster: Cluster, names: Collection[str] | None) -> dict[str, TopicInfo]:
    async def attempt() -> dict[str, TopicInfo]:
        return {
            name: TopicInfo(len(topic.partitions), topic.id.hex())
            for name, topic in get_existing_topics(await cluster.fetch_metadata(names)).items()
            if names is not None or not topic.internal
        }

    return await cluster.retry("describe topics", attempt)


async def create_topics(cluster: Cluster, topics: Collection[NewTopic]) -> None:
    # CreateTopics needs the Create ACL even for a topic that exists.
    existing = await describe_topics(cluster, [topic.name for topic in topics])
    missing = {topic.name: topic for topic in topics if topic.name not in existing}
    if missing:
        await _create_missing_topics(cluster, missing)
        await _wait_for_propagation(cluster, missing, exist=True)
        existing |= await describe_topics(cluster, missing)
    partitions = [
        TopicPartition(name, index)
        for name, info in existing.items()
        for index in range(info.partitions)
    ]
    # A leader is listed in the metadata before it has opened its log.
    await list_offsets(cluster, partitions, "end")


async def create_partitions(cluster: Cluster, counts: Mapping[str, int]) -> None:
    async def attempt() -> None:
        existing = await describe_topics(cluster, counts)
        topics = [(name, n, None) for name, n in counts.items() if existing[name].partitions < n]
        if not topics:
            return
        request = apis.CREATE_PARTITIONS(
            topics=topics, timeout_ms=cluster.settings.broker_timeout_ms, validate_only=False
        )
        for row in (await _send_to_controller(cluster, request)).topics:
            if row.error != ErrorCode.INVALID_PARTITIONS:  # an earlier attempt has added them
                check_error_code(row.error, f"add partitions to topic {row.name!r}", row.message)
        raise RetriableError("the new partitions are not in the metadata yet")

    if counts:
        await cluster.retry("add partitions", attempt)
        partitions = [TopicPartition(name, i) for name, n in counts.items() for i in range(n)]
        await list_offsets(cluster, partitions, "end")


async def delete_topics(cluster: Cluster, names: Collection[str]) -> None:
    request = apis.DELETE_TOPICS(names=set(names), timeout_ms=cluster.settings.broker_timeout_ms)

    async def attempt() -> None:
        for topic in (await _send_to_controller(cluster, request)).topics:
            if topic.error != ErrorCode.UNKNOWN_TOPIC_OR_PARTITION:
                check_error_code(topic.error, f"delete topic {topic.name!r}")

    if names:
        await cluster.retry("delete topics", attempt)
        await _wait_for_propagation(cluster, names, exist=False)
    for name in names:
        cluster.invalidate_leaders([TopicPartition(name, 0)])
        cluster.topic_configs.pop(name, None)


async def describe_configs(cluster: Cluster, names: Collection[str]) -> dict[str, dict[str, str]]:
    request = apis.DESCRIBE_CONFIGS(
        resources=[(_TOPIC_RESOURCE, name, None) for name in set(names)], synonyms=False
    )
    ignored_codes = (ErrorCode.TOPIC_AUTHORIZATION_FAILED, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)

    async def attempt() -> dict[str, dict[str, str]]:
        found = {}
        for topic in (await cluster.send_to_any_broker(request)).resources:
            if topic.error not in ignored_codes:
                check_error_code(
                    topic.error, f"read the configs of topic {topic.name!r}", topic.message
                )
            found[topic.name] = {
                item.name: item.value for item in topic.config if item.value is not None
            }
        return found

    found = await cluster.retry("read the configs of topics", attempt) if names else {}
    cluster.topic_configs.update({name: dict(config) for name, config in found.items()})
    return found


async def alter_configs(cluster: Cluster, configs: Mapping[str, Mapping[str, str]]) -> None:
    resources = [
        (_TOPIC_RESOURCE, topic, [(name, _SET_CONFIG, value) for name, value in config.items()])
        for topic, config in configs.items()
    ]
    request = apis.INCREMENTAL_ALTER_CONFIGS(resources=resources, validate_only=False)

    async def attempt() -> None:
        for topic in (await cluster.send_to_any_broker(request)).resources:
            action = f"alter the configs of topic {topic.name!r}"
            check_error_code(topic.error, action, topic.message)

    async def check_propagation() -> None:
        for topic, config in (await describe_configs(cluster, configs)).items():
            if config and not has_configs(config, configs[topic]):
                raise RetriableError(f"the broker still has the old configs of topic {topic!r}")

    if configs:
        await cluster.retry("alter the configs of topics", attempt)
        await cluster.retry("alter the configs of topics", check_propagation)


async def delete_records(cluster: Cluster, before: Mapping[TopicPartition, int]) -> None:
    async def send_to_broker(address: Address, leaders: dict[TopicPartition, Leader]) -> None:
        request = apis.DELETE_RECORDS(
            topics=group_by_topic((partition, before[partition]) for partition in leaders),
            timeout_ms=cluster.settings.broker_timeout_ms,
        )
        for partition, row in iter_partitions(await cluster.pool.send_request(address, request)):
            check_error_code(
                row.error, f"delete the records of {partition} below {before[partition]}"
            )

    # DeleteRecords interprets offset -1 as the high watermark.
    await cluster.run_on_leaders(
        "delete records", [p for p in before if before[p] > 0], send_to_broker
    )


async def _create_missing_topics(cluster: Cluster, topics: Mapping[str, NewTopic]) -> None:
    """Managed clusters reject some configs. Retry such a topic without its optional ones."""
    remaining, factor = dict(topics), cluster.settings.replication_factor

    async def attempt() -> None:
        request = apis.CREATE_TOPICS(
            topics=[
                (t.name, t.partitions, factor, [], t.config.items()) for t in remaining.values()
            ],
            timeout_ms=cluster.settings.broker_timeout_ms,
            validate_only=False,
        )
        for row in (await _send_to_controller(cluster, request)).topics:
            topic = remaining[row.name]
            optional = sorted(topic.config.keys() & topic.optional_config_names)
            if row.error in _REJECTED_CONFIG_CODES and optional:
                log.info("Creating topic %r without %s: %s", row.name, optional, row.message)
                config = {name: topic.config[name] for name in topic.config.keys() - optional}
                remaining[row.name] = topic._replace(config=config)
                continue
            if row.error != ErrorCode.TOPIC_ALREADY_EXISTS:
                check_error_code(row.error, f"create topic {row.name!r}", row.message)
            del remaining[row.name]

    while remaining:
        await cluster.retry("create topics", attempt)


async def _send_to_controller(cluster: Cluster, request: Request) -> Any:
    controller = (await cluster.fetch_metadata([])).controller
    if controller not in cluster.brokers:
        raise RetriableError("the cluster has no controller")
    return await cluster.pool.send_request(cluster.brokers[controller], request)


async def _wait_for_propagation(cluster: Cluster, names: Collection[str], *, exist: bool) -> None:
    """Wait until the metadata of every reachable broker reflects the change."""

    async def send_to_broker(address: Address) -> None:
        try:
            response = await cluster.pool.send_request(
                address, build_metadata_request(names), LOOKUP_TIMEOUT_SECONDS
            )
        except RetriableError:
            return
        if get_existing_topics(response).keys() != (set(names) if exist else set()):
            raise RetriableError(f"the broker at {address} has stale topic metadata")

    await cluster.retry(
        "create topics" if exist else "delete topics",
        lambda: gather_all(*map(send_to_broker, cluster.brokers.values())),
    )
