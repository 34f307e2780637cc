"""Asks a partition's leader which replica a client in `client_rack` should read (KIP-392)."""

from pystreams.record import TopicPartition
from pystreams.transport.kafka.cluster import Cluster, Leader
from pystreams.transport.kafka.fetch import FetchPosition, build_fetch_request
from pystreams.transport.kafka.settings import Address
from pystreams.transport.kafka.wire import iter_partitions


async def find_follower(
    cluster: Cluster, partition: TopicPartition, leader: Leader, offset: int
) -> Address | None:
    """Return None if the leader is to be read. Its errors are left for that fetch to report."""
    positions = {partition: FetchPosition(leader.epoch, offset, 1)}
    request = build_fetch_request(positions, 0, 1, cluster.settings.client_rack)
    response = await cluster.pool.send_request(leader.address, request)
    for _, row in iter_partitions(response):
        if not row.error:
            return cluster.brokers.get(row.preferred_replica)
    return None
