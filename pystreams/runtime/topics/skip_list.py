"""The input offsets that `pystreams skip` has marked, stored beside the manifest."""

from collections.abc import Mapping

from pystreams.record import TopicPartition
from pystreams.runtime.topics.meta_topic import MANIFEST_PARTITION, read_compacted
from pystreams.transport.protocol import TopicInfo, Transport

_KEY_PREFIX = "skip "


async def read_skip_list(
    transport: Transport, meta_topic: str, topics: Mapping[str, TopicInfo]
) -> dict[TopicPartition, set[int]]:
    """Offsets of a topic that has since been deleted and created again are omitted."""
    offsets: dict[TopicPartition, set[int]] = {}
    if meta_topic not in topics:
        return offsets
    for key in await read_compacted(transport, TopicPartition(meta_topic, MANIFEST_PARTITION)):
        if key.startswith(_KEY_PREFIX.encode()):
            _, topic, topic_id, partition, offset = key.decode().split()
            if topic in topics and topics[topic].id == topic_id:
                offsets.setdefault(TopicPartition(topic, int(partition)), set()).add(int(offset))
    return offsets


async def add_to_skip_list(
    transport: Transport,
    meta_topic: str,
    partition: TopicPartition,
    topic_id: str,
    offset: int,
    now: int,
) -> None:
    key = f"{_KEY_PREFIX}{partition.topic} {topic_id} {partition.partition} {offset}".encode()
    accumulator = transport.create_accumulator()
    accumulator.add([(TopicPartition(meta_topic, MANIFEST_PARTITION), now, key, b"skip", [])])
    await (await transport.create_producer(None)).send(accumulator)
