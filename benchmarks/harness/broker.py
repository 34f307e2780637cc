"""The harness's own access to Kafka, through a client that shares no code with pystreams."""

import time
from collections.abc import Sequence
from functools import wraps

import pyarrow as pa
from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    OffsetSpec,
)

from benchmarks.harness.datasets import PARTITION_COUNT, DataSet

REQUEST_TIMEOUT_SECONDS = 60
_PRODUCE_BATCH_RECORDS = 100_000

# The keys and the values of each partition, in offset order.
Output = list[tuple[list[bytes], list[bytes]]]


def _retry_request(request):
    """Retry while a new topic has no leader, or the group coordinator is still loading."""

    @wraps(request)
    def send_with_retries(*arguments, **options):
        deadline = time.monotonic() + REQUEST_TIMEOUT_SECONDS
        while True:
            try:
                return request(*arguments, **options)
            except KafkaException:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    return send_with_retries


class Broker:
    def __init__(self, bootstrap_servers: str) -> None:
        self.bootstrap_servers = bootstrap_servers
        self._config = {"bootstrap.servers": bootstrap_servers, "log_level": 2}
        self._admin = AdminClient(self._config)
        self._described_groups: set[str] = set()

    def list_topics(self) -> list[str]:
        return list(self._admin.list_topics(timeout=REQUEST_TIMEOUT_SECONDS).topics)

    def create_topic(self, topic: str) -> None:
        request = NewTopic(topic, PARTITION_COUNT, config={"retention.ms": "-1"})
        self._admin.create_topics([request])[topic].result(REQUEST_TIMEOUT_SECONDS)
        deadline = time.monotonic() + REQUEST_TIMEOUT_SECONDS
        while self._count_partitions(topic) < PARTITION_COUNT:
            if time.monotonic() > deadline:
                raise TimeoutError(f"topic {topic} was not created in {REQUEST_TIMEOUT_SECONDS} s")
            time.sleep(0.05)
        self.get_end_offsets(topic)

    @_retry_request
    def set_topic_config(self, topic: str, config: dict[str, str]) -> None:
        entries = [
            ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
            for name, value in config.items()
        ]
        resource = ConfigResource("topic", topic, incremental_configs=entries)
        self._admin.incremental_alter_configs([resource])[resource].result(REQUEST_TIMEOUT_SECONDS)

    def _count_partitions(self, topic: str) -> int:
        return len(self._admin.list_topics(topic, REQUEST_TIMEOUT_SECONDS).topics[topic].partitions)

    def delete_topics(self, topics: list[str]) -> None:
        if topics:
            for future in self._admin.delete_topics(topics).values():
                future.result(REQUEST_TIMEOUT_SECONDS)

    def delete_application_topics(self, application_id: str) -> None:
        self.delete_topics([topic for topic in self.list_topics() if application_id in topic])

    def get_end_offsets(self, topic: str) -> list[int]:
        return self._list_offsets(topic, OffsetSpec.latest(), IsolationLevel.READ_UNCOMMITTED)

    def get_last_stable_offsets(self, topic: str) -> list[int]:
        return self._list_offsets(topic, OffsetSpec.latest(), IsolationLevel.READ_COMMITTED)

    @_retry_request
    def _list_offsets(self, topic: str, spec: OffsetSpec, isolation: IsolationLevel) -> list[int]:
        request = {TopicPartition(topic, index): spec for index in range(PARTITION_COUNT)}
        futures = self._admin.list_offsets(
            request, isolation_level=isolation, request_timeout=REQUEST_TIMEOUT_SECONDS
        )
        return [futures[partition].result().offset for partition in request]

    @_retry_request
    def describe_group(self, group: str):
        timeout = REQUEST_TIMEOUT_SECONDS
        return self._admin.describe_consumer_groups([group], request_timeout=timeout)[
            group
        ].result()

    @_retry_request
    def get_committed_offsets(self, group: str) -> dict[str, list[int]]:
        if group not in self._described_groups:  # librdkafka crashes if its coordinator is loading
            self.describe_group(group)
            self._described_groups.add(group)
        futures = self._admin.list_consumer_group_offsets(
            [ConsumerGroupTopicPartitions(group)], request_timeout=REQUEST_TIMEOUT_SECONDS
        )
        offsets: dict[str, list[int]] = {}
        for entry in futures[group].result().topic_partitions:
            if entry.offset > 0:
                by_partition = offsets.setdefault(entry.topic, [0] * PARTITION_COUNT)
                by_partition[entry.partition] = entry.offset
        return offsets

    def load_dataset(self, dataset: DataSet) -> None:
        """Write `dataset` to its topic, unless the topic already has all of its records."""
        if dataset.topic in self.list_topics():
            if sum(self.get_end_offsets(dataset.topic)) == dataset.record_count:
                return
            self.delete_topics([dataset.topic])
        self.create_topic(dataset.topic)
        self.produce_dataset(dataset)
        # librdkafka chose the partitions, so this also validates those of the data set.
        if (offsets := self.get_end_offsets(dataset.topic)) != dataset.end_offsets:
            raise RuntimeError(
                f"topic {dataset.topic} has end offsets {offsets}, expected {dataset.end_offsets}"
            )

    def produce_dataset(self, dataset: DataSet) -> None:
        producer = self.create_producer(linger_ms=100)
        produce, topic = producer.produce, dataset.topic
        for batch in dataset.table.to_batches(_PRODUCE_BATCH_RECORDS):
            keys = batch["key"].cast(pa.binary()).to_pylist()
            values, timestamps = dataset.encode(batch["value"]), batch["event_time"].to_pylist()
            for key, value, timestamp in zip(keys, values, timestamps, strict=True):
                produce(topic, value, key, timestamp=timestamp)
            producer.poll(0)
        if unsent_count := producer.flush(REQUEST_TIMEOUT_SECONDS):
            raise TimeoutError(f"{unsent_count} records for topic {topic} were not acknowledged")

    def create_producer(self, linger_ms: int) -> Producer:
        return Producer(
            self._config
            | {
                "partitioner": "murmur2",
                "enable.idempotence": True,
                "linger.ms": linger_ms,
                "batch.size": 256 * 1024,
                "queue.buffering.max.messages": 0,  # no limit
                "delivery.report.only.error": True,
            }
        )

    def create_consumer(self, config: dict[str, object] | None = None) -> Consumer:
        return Consumer(
            self._config
            | {
                "group.id": "bench-reader",
                "enable.auto.commit": False,
                "enable.auto.offset.store": False,
                "isolation.level": "read_committed",
            }
            | (config or {})
        )

    def read_topic(
        self, topic: str, start_offsets: Sequence[int] = (OFFSET_BEGINNING,) * PARTITION_COUNT
    ) -> Output:
        """Read every committed record of `topic` from `start_offsets`."""
        consumer = self.create_consumer(
            {
                "enable.partition.eof": True,
                "fetch.wait.max.ms": 5,
                "fetch.queue.backoff.ms": 2,
                "max.partition.fetch.bytes": 4 * 2**20,
            }
        )
        try:
            return [
                _read_partition(consumer, TopicPartition(topic, index, offset))
                for index, offset in enumerate(start_offsets)
            ]
        finally:
            consumer.close()


def _read_partition(
    consumer: Consumer, partition: TopicPartition
) -> tuple[list[bytes], list[bytes]]:
    consumer.assign([partition])
    keys, values = [], []
    deadline = time.monotonic() + REQUEST_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        messages = consumer.consume(10_000, 0.02)
        error = messages.pop().error() if messages and messages[-1].error() else None
        keys += map(Message.key, messages)
        values += map(Message.value, messages)
        if error:
            if error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            return keys, values
    raise TimeoutError(f"topic {partition.topic} was not read in {REQUEST_TIMEOUT_SECONDS} s")
