"""Creating the topics that an app reads and writes."""

from collections.abc import Mapping
from contextlib import closing

from pystreams.clients.connection import DEFAULT_OUTAGE_TIMEOUT, Connection
from pystreams.security import Security
from pystreams.topology.arguments import validate_name, validate_partition_count
from pystreams.transport.protocol import NewTopic


async def create_topics(
    bootstrap_servers: str, partitions: Mapping[str, int], *, security: Security | None = None
) -> None:
    """Create topics, with the broker's defaults for everything but the partition count. An existing
    topic is left unchanged.

    Args:
        bootstrap_servers: `host:port` pairs, separated by commas.
        partitions: Each topic's partition count, by name.
        security: TLS and SASL settings.

    Raises:
        TopologyError: If a name or a count is invalid.
        UnavailableError: If no broker answers in time.
        AccessError: If the broker refuses the credentials or the operation.
    """
    topics = [
        NewTopic(validate_name(name, "a topic"), validate_partition_count(count) or 1, {})
        for name, count in partitions.items()
    ]
    with closing(Connection(bootstrap_servers, security, DEFAULT_OUTAGE_TIMEOUT)) as connection:
        connection.open()
        await connection.run(connection.transport.create_topics(topics))
