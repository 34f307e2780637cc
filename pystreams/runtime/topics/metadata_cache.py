"""Partition counts, ids and configs of the topics that an application uses."""

from collections.abc import Collection, Mapping

from pystreams.errors import MissingTopicError
from pystreams.transport.protocol import TopicInfo, Transport

_DEFAULT_DELETE_RETENTION_MS = 86_400_000


class TopicMetadataCache:
    """Jobs on the I/O thread update it and any thread reads it, so its dicts are copy-on-write."""

    def __init__(
        self, transport: Transport, cluster_id: str, existing: Mapping[str, TopicInfo]
    ) -> None:
        self._transport = transport
        self.cluster_id = cluster_id
        self.existing = existing
        self.configs: Mapping[str, Mapping[str, str]] = {}  # only of the topics in use

    def get_identity(self, topic: str) -> str:
        """Return a string that differs for every other topic of this name, on any cluster."""
        return f"{self.cluster_id}/{self.existing[topic].id}"

    def get_tombstone_retention(self, topic: str) -> int:
        """Return the topic's delete.retention.ms."""
        return int(self.configs[topic].get("delete.retention.ms", _DEFAULT_DELETE_RETENTION_MS))

    def require_output_topic(self, topic: str) -> None:
        if topic not in self.existing:
            raise MissingTopicError(f"output topic {topic!r} does not exist: create it")

    async def load_topics(self, topics: Collection[str]) -> None:
        loaded = await self._transport.describe_topics(topics)
        self.existing = {**self.existing, **loaded}

    async def load_output_topic(self, topic: str) -> None:
        """Raise `MissingTopicError` unless the topic exists now."""
        loaded = await self._transport.describe_topics([topic])
        self.existing = {
            name: info for name, info in self.existing.items() if name != topic
        } | loaded
        self.require_output_topic(topic)
        await self.load_configs([topic])

    async def load_configs(self, topics: Collection[str]) -> None:
        loaded = await self._transport.describe_topic_configs(topics)
        cached = self.configs
        self.configs = {**cached, **{t: loaded.get(t) or cached.get(t, {}) for t in topics}}
