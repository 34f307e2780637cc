"""Partition assignment and offset commits for a group of `Consumer`s."""

from collections.abc import Collection, Mapping, Sequence

import msgspec

from pystreams.clients.connection import Connection
from pystreams.errors import ConfigError
from pystreams.record import TopicPartition
from pystreams.transport.protocol import (
    CommitFailedError,
    Generation,
    MemberAssignment,
    OffsetAndMetadata,
    TransactionalProducer,
)


class _Partitions(msgspec.Struct, tag="consumer/1"):
    """A member's subscription or assignment."""

    partitions: list[TopicPartition]


class Group:
    def __init__(self, connection: Connection, name: str) -> None:
        self._connection, self._name = connection, name
        self.membership = connection.transport.create_membership(name)
        self._producer: TransactionalProducer | None = None
        self._generation: Generation | None = None
        self._committed: dict[TopicPartition, OffsetAndMetadata] = {}

    async def join(
        self, partitions: Sequence[TopicPartition]
    ) -> dict[TopicPartition, OffsetAndMetadata | None]:
        """Return this member's assignment, with the committed offsets."""
        connection, self._generation = self._connection, None
        topics, data = {partition.topic for partition in partitions}, _encode(partitions)
        generation = await connection.run(self.membership.join(topics, data, self._assign))
        assignment = self._decode(generation.data)
        self._committed = await connection.run(
            connection.transport.fetch_committed_offsets(self._name, assignment, stable=True)
        )
        self._generation = generation
        return {partition: self._committed.get(partition) for partition in assignment}

    async def commit(self, positions: Mapping[TopicPartition, OffsetAndMetadata]) -> None:
        """Raises `CommitFailedError` if the partitions were reassigned."""
        connection = self._connection
        changed = {p: offset for p, offset in positions.items() if offset != self._committed.get(p)}
        if not changed:
            return
        if self._generation is None:
            raise CommitFailedError(f"cannot commit while group {self._name!r} is rebalancing")
        # A producer whose commit fails or is cancelled cannot be reused.
        producer, self._producer = self._producer, None
        producer = producer or await connection.run(connection.transport.create_producer(None))
        await connection.run(producer.commit(changed, self._generation))
        self._producer = producer
        self._committed |= changed

    async def leave(self) -> None:
        await self._connection.run(self.membership.leave())

    def _assign(self, members: Mapping[str, bytes]) -> dict[str, MemberAssignment]:
        subscriptions = {
            member: set(self._decode(data)) for member, data in sorted(members.items())
        }
        assignments: dict[str, list[TopicPartition]] = {member: [] for member in subscriptions}
        for partition in sorted(set().union(*subscriptions.values())):
            candidates = (
                assignments[member]
                for member in subscriptions
                if partition in subscriptions[member]
            )
            min(candidates, key=len).append(partition)
        return {
            member: MemberAssignment(assignment, _encode(assignment))
            for member, assignment in assignments.items()
        }

    def _decode(self, data: bytes) -> list[TopicPartition]:
        try:
            return msgspec.json.decode(data, type=_Partitions).partitions
        except msgspec.DecodeError:
            raise ConfigError(
                f"group {self._name!r} has members that are not pystreams Consumers: "
                "choose another group"
            ) from None


def _encode(partitions: Collection[TopicPartition]) -> bytes:
    return msgspec.json.encode(_Partitions(list(partitions)))
