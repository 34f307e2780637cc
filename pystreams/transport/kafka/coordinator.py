"""Requests to the coordinator of a group or a transactional id, with rediscovery."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from pystreams.errors import ConfigError
from pystreams.record import TopicPartition
from pystreams.transport.kafka import admin, apis
from pystreams.transport.kafka.cluster import Cluster
from pystreams.transport.kafka.error_codes import (
    BUSY_CODES,
    ErrorCode,
    RetriableError,
    check_error_code,
)
from pystreams.transport.kafka.settings import Address
from pystreams.transport.kafka.wire import Request, iter_partitions

TOPIC_CREATION_SECONDS = 15  # for a new cluster to create the coordinator's topic


class CoordinatorType(NamedTuple):
    key_type: int
    feature: str
    topic: str
    remedy: str


GROUP = CoordinatorType(
    0,
    "consumer groups",
    "__consumer_offsets",
    "With fewer than three brokers, set offsets.topic.replication.factor=1 on them.",
)
TRANSACTION = CoordinatorType(
    1,
    "transactions",
    "__transaction_state",
    "With fewer than three brokers, set transaction.state.log.replication.factor=1 and "
    "transaction.state.log.min.isr=1 on them. Or choose the at_least_once guarantee.",
)


class Coordinator:
    def __init__(self, cluster: Cluster, coordinator_type: CoordinatorType, key: str) -> None:
        self.key = key
        self.has_unanswered_request = False  # a timed-out request may still reach the broker
        self._cluster = cluster
        self._type = coordinator_type
        self._address: Address | None = None
        self._unavailable_since: float | None = None

    async def send_request(
        self,
        action: str,
        request: Request,
        parse_response: Callable[[Any], Any] | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Retry until `parse_response` succeeds. By default, check the top-level error code."""
        return await self._cluster.retry(
            action, lambda: self.send_request_once(action, request, parse_response, timeout)
        )

    async def send_partition_request(self, action: str, request: Request) -> None:
        """Retry until no partition in the response has an error."""
        unknown: list[TopicPartition] = []

        def parse_response(response: Any) -> None:
            errors = {p: row.error for p, row in iter_partitions(response) if row.error}
            unknown[:] = [p for p in errors if errors[p] == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION]
            self._cluster.invalidate_leaders(unknown)
            # If one partition fails, the others report OPERATION_NOT_ATTEMPTED.
            for partition in sorted(errors, key=lambda p: errors[p] in BUSY_CODES):
                check_error_code(errors[partition], f"{action} for {partition}")

        async def attempt() -> None:
            for partition in unknown:
                await self._cluster.get_leader(partition)  # raises if the topic does not exist
            await self.send_request_once(action, request, parse_response)

        await self._cluster.retry(action, attempt)

    async def send_request_once(
        self,
        action: str,
        request: Request,
        parse_response: Callable[[Any], Any] | None = None,
        timeout: float | None = None,
    ) -> Any:
        try:
            address = self._address = self._address or await self._find_coordinator(action)
            response = await self._cluster.pool.send_request(address, request, timeout)
            if parse_response is None:
                check_error_code(response.error, action)
            result = response if parse_response is None else parse_response(response)
        except RetriableError as error:
            self.has_unanswered_request |= error.code is None
            if error.code not in BUSY_CODES:
                self._address = None
            if error.code == ErrorCode.COORDINATOR_NOT_AVAILABLE:
                await self._check_coordinator_topic()
            else:
                self._unavailable_since = None
            raise
        self._unavailable_since = None
        return result

    async def _find_coordinator(self, action: str) -> Address:
        request = apis.FIND_COORDINATOR(key=self.key, type=self._type.key_type)
        response = await self._cluster.send_to_any_broker(request)
        check_error_code(response.error, action)
        return Address(response.host, response.port)

    async def _check_coordinator_topic(self) -> None:
        """Raise `ConfigError` if the cluster's settings make the coordinator's topic unusable."""
        now = time.monotonic()
        self._unavailable_since = self._unavailable_since or now
        if now - self._unavailable_since < min(
            TOPIC_CREATION_SECONDS, self._cluster.settings.connect_timeout
        ):
            return
        coordinator_type = self._type
        (topic,) = (await self._cluster.fetch_metadata([coordinator_type.topic])).topics
        if topic.error == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION:
            problem = "it cannot create"
        elif not topic.error and await self._get_min_insync_replicas() > len(
            topic.partitions[0].replicas
        ):
            problem = "it has too few replicas to write to"
        else:
            return
        raise ConfigError(
            f"This cluster cannot host {coordinator_type.feature}: "
            f"{problem} {coordinator_type.topic}. {coordinator_type.remedy}"
        )

    async def _get_min_insync_replicas(self) -> int:
        found = await admin.describe_configs(self._cluster, [self._type.topic])
        return int(found[self._type.topic].get("min.insync.replicas", 1))
