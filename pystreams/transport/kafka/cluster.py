"""Cluster metadata: broker addresses and partition leaders."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import Any, NamedTuple

from pystreams.errors import ConfigError, UnavailableError
from pystreams.record import TopicPartition
from pystreams.transport.kafka import apis
from pystreams.transport.kafka.connection_pool import ConnectionPool
from pystreams.transport.kafka.error_codes import ErrorCode, RetriableError, check_error_code
from pystreams.transport.kafka.retries import RetryBackoff, UnknownPartitionError, gather_all
from pystreams.transport.kafka.settings import Address, Settings
from pystreams.transport.kafka.wire import Request
from pystreams.transport.protocol import Outage

LOOKUP_TIMEOUT_SECONDS = 10  # short, because any other broker can serve a metadata request


class Leader(NamedTuple):
    address: Address
    epoch: int  # sent in requests, so that a broker with different metadata rejects them
    topic_id: bytes


def build_metadata_request(names: Iterable[str] | None) -> Request:
    topics = None if names is None else [(bytes(16), name) for name in names]
    return apis.METADATA(
        topics=topics,
        auto_create=False,
        include_cluster_operations=False,
        include_topic_operations=False,
    )


def get_existing_topics(metadata: Any) -> dict[str, Any]:
    topics = {}
    for topic in metadata.topics:
        if topic.error not in (ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, ErrorCode.INVALID_TOPIC):
            check_error_code(topic.error, f"describe topic {topic.name!r}")
            topics[topic.name] = topic
    return topics


class Cluster:
    """Methods make one attempt and raise `RetriableError`. Those with an `action` retry."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.pool = ConnectionPool(settings)
        self.brokers: dict[int, Address] = {}
        self.topic_configs: dict[str, dict[str, str]] = {}  # cache of the last DescribeConfigs
        self._id: str | None = None
        self._lookup_addresses = deque(settings.bootstrap)  # in order of preference
        self._leaders: dict[str, dict[int, Leader | None]] = {}
        self._lookups: dict[str, asyncio.Task[Any]] = {}
        self._outages: dict[RetryBackoff, Outage] = {}

    def get_outage(self) -> Outage | None:
        """Safe from any thread."""
        # A reader whose buffer is full makes no attempt that could end its series of failures.
        oldest = time.monotonic() - self.settings.request_timeout - LOOKUP_TIMEOUT_SECONDS
        ongoing = (o for b, o in self._outages.copy().items() if b.last_failed_at > oldest)
        return min(filter(None, (self.pool.outage, *ongoing)), default=None)

    def get_cleanup_policy(self, topic: str) -> str:
        """Return "" unless the topic's configs have been described."""
        return self.topic_configs.get(topic, {}).get("cleanup.policy", "")

    def create_backoff(self, action: str, *, is_reported: bool = False) -> RetryBackoff:
        """With `is_reported`, `get_outage` includes its failures until the caller resets it."""
        outages = self._outages if is_reported else None
        return RetryBackoff(action, self.settings.outage_timeout, outages)

    async def retry[T](self, action: str, attempt: Callable[[], Awaitable[T]]) -> T:
        return await self.create_backoff(action, is_reported=True).retry(attempt)

    async def send_to_any_broker(self, request: Request) -> Any:
        if not self.brokers:
            await self._bootstrap()
        return await self._send_with_failover(request)

    async def fetch_metadata(self, names: Collection[str] | None) -> Any:
        response = await self.send_to_any_broker(build_metadata_request(names))
        self._update_metadata(response)
        return response

    async def get_leader(self, partition: TopicPartition) -> Leader:
        topic, index = partition
        leaders = self._leaders.get(topic)
        if leaders is None:
            leaders = await self._load_leaders(topic)
        if leader := leaders.get(index):
            return leader
        self.invalidate_leaders([partition])
        if index in leaders:
            raise RetriableError(f"{partition} has no leader", ErrorCode.LEADER_NOT_AVAILABLE)
        missing = partition if leaders else f"topic {topic!r}"
        raise UnknownPartitionError(f"{missing} does not exist")

    def invalidate_leaders(self, partitions: Iterable[TopicPartition]) -> None:
        """Drop the cached leaders. The next metadata request goes to another broker."""
        if [item for item in partitions if self._leaders.pop(item.topic, None)]:
            self._lookup_addresses.rotate(-1)

    async def run_on_leaders(
        self,
        action: str,
        partitions: Collection[TopicPartition],
        send_to_broker: Callable[[Address, dict[TopicPartition, Leader]], Awaitable[None]],
    ) -> None:
        """Call `send_to_broker` concurrently for each leader, and retry until all succeed."""

        async def attempt() -> None:
            leaders_by_broker: defaultdict[Address, dict[TopicPartition, Leader]] = defaultdict(
                dict
            )
            for partition in sorted(partitions):
                leader = await self.get_leader(partition)
                leaders_by_broker[leader.address][partition] = leader
            try:
                await gather_all(
                    *(
                        send_to_broker(address, leaders)
                        for address, leaders in leaders_by_broker.items()
                    )
                )
            except RetriableError:
                self.invalidate_leaders(partitions)
                raise

        await self.retry(action, attempt)

    async def _load_leaders(self, topic: str) -> dict[int, Leader | None]:
        async def load_leaders() -> dict[int, Leader | None]:
            get_existing_topics(await self.fetch_metadata([topic]))
            return self._leaders.get(topic, {})

        def remove_lookup(lookup: asyncio.Task[Any]) -> None:
            del self._lookups[topic]
            if not lookup.cancelled():
                lookup.exception()  # marks it as retrieved, in case all waiters were cancelled

        # One request serves all of the topic's partitions.
        if topic not in self._lookups:
            self._lookups[topic] = asyncio.create_task(load_leaders())
            self._lookups[topic].add_done_callback(remove_lookup)
        # Not asyncio.shield, which logs the lookup's error if this waiter is cancelled.
        await asyncio.wait([lookup := self._lookups[topic]])
        leaders: dict[int, Leader | None] = lookup.result()
        return leaders

    async def _send_with_failover(self, request: Request) -> Any:
        timeout = min(LOOKUP_TIMEOUT_SECONDS, self.settings.request_timeout)
        failures = []
        for address in list(self._lookup_addresses):
            try:
                return await self.pool.send_request(address, request, timeout)
            except RetriableError as error:
                failures.append(str(error))
                if self._lookup_addresses[0] == address:
                    self._lookup_addresses.rotate(-1)
        raise RetriableError("; ".join(failures))

    async def _bootstrap(self) -> None:
        seconds = self.settings.connect_timeout
        backoff = RetryBackoff("connect", float("inf"))
        reason = "no response"
        try:
            async with asyncio.timeout(seconds):
                while not self.brokers:
                    try:
                        self._update_metadata(
                            await self._send_with_failover(build_metadata_request([]))
                        )
                    except RetriableError as error:
                        reason = str(error)
                        await backoff.sleep(error)
        except TimeoutError:
            servers = ",".join(map(str, self.settings.bootstrap))
            raise UnavailableError(
                f"Cannot reach Kafka at {servers} within {seconds:g} s ({reason}). Check that it "
                "is running, and that bootstrap_servers and security match its listener."
            ) from None

    def _update_metadata(self, metadata: Any) -> None:
        if not metadata.brokers:
            raise RetriableError("the cluster has no live broker")
        self._id = self._id or metadata.cluster_id
        if metadata.cluster_id != self._id:
            raise ConfigError(
                f"The brokers now belong to cluster {metadata.cluster_id}, not {self._id}, "
                "so offsets and state no longer apply. Check bootstrap_servers, then restart."
            )
        self.brokers = {item.id: Address(item.host, item.port) for item in metadata.brokers}
        # Bootstrap addresses are kept in case every broker changes its address.
        addresses = dict.fromkeys([*self.brokers.values(), *self.settings.bootstrap])
        kept = [address for address in self._lookup_addresses if address in addresses]
        self._lookup_addresses = deque(dict.fromkeys([*kept, *addresses]))
        for topic in metadata.topics:
            if topic.error:
                self._leaders.pop(topic.name, None)
                continue
            self._leaders[topic.name] = {
                item.partition: Leader(self.brokers[item.leader], item.leader_epoch, topic.id)
                if item.leader in self.brokers
                else None
                for item in topic.partitions
            }
