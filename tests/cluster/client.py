"""What a user does to the cluster from outside the app, with confluent-kafka."""

import json
import time
from functools import wraps
from typing import Any, NamedTuple

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewPartitions, NewTopic, OffsetSpec

from tests.helpers import DEADLINE, wait_until

_REQUEST_SECONDS = 3


class Message(NamedTuple):
    key: str | None
    value: Any
    partition: int
    offset: int
    headers: dict


def _retry_on_kafka_error(request):
    """Retry `request` until `DEADLINE`, since leaders and coordinators may be in election."""

    @wraps(request)
    def send_with_retries(self, *arguments):
        deadline = time.monotonic() + DEADLINE
        while True:
            try:
                return request(self, *arguments)
            except KafkaException:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)
                # librdkafka's admin client does not find a coordinator again once it was down.
                self._admin = AdminClient(self._config)

    return send_with_retries


def _await_results(futures):
    return {key: future.result(DEADLINE) for key, future in futures.items()}


class Client:
    """Keys are text and values JSON, unless they are given as bytes."""

    def __init__(self, servers):
        self.servers = servers
        self._config = {"bootstrap.servers": servers, "log_level": 0}
        self._config["reconnect.backoff.max.ms"] = 500
        self._admin = AdminClient(self._config)
        self._producers = {}

    def create(self, *topics, partitions=4, config=None):
        _await_results(
            self._admin.create_topics(
                [NewTopic(t, partitions, config=config or {}) for t in topics]
            )
        )
        for topic in topics:
            self._await_partitions(topic, partitions)

    def add_partitions(self, topic, partitions):
        _await_results(self._admin.create_partitions([NewPartitions(topic, partitions)]))
        self._await_partitions(topic, partitions)

    def delete(self, *topics):
        _await_results(self._admin.delete_topics(list(topics)))
        wait_until(lambda: self.list_topics().keys().isdisjoint(topics), f"{topics} to be deleted")

    def delete_records(self, topic, partition, before):
        _await_results(self._admin.delete_records([TopicPartition(topic, partition, before)]))

    @_retry_on_kafka_error
    def list_topics(self, prefix=""):
        """The partitions of each topic, by number."""
        found = self._admin.list_topics(timeout=_REQUEST_SECONDS).topics
        return {name: topic.partitions for name, topic in found.items() if name.startswith(prefix)}

    def get_topic_config(self, topic):
        (found,) = _await_results(
            self._admin.describe_configs([ConfigResource("topic", topic)])
        ).values()
        return {name: entry.value for name, entry in found.items()}

    def get_end_offsets(self, *topics):
        return self._list_offsets(topics, OffsetSpec.latest())

    def get_start_offsets(self, *topics):
        return self._list_offsets(topics, OffsetSpec.earliest())

    @_retry_on_kafka_error
    def get_committed_offsets(self, group):
        # librdkafka crashes if it fetches offsets from a coordinator that is not ready yet.
        self.list_members(group)
        futures = self._admin.list_consumer_group_offsets(
            [ConsumerGroupTopicPartitions(group)], request_timeout=_REQUEST_SECONDS
        )
        found = _await_results(futures)[group].topic_partitions
        return {(each.topic, each.partition): each.offset for each in found}

    @_retry_on_kafka_error
    def set_offsets(self, group, offsets):
        partitions = [TopicPartition(*partition, offset) for partition, offset in offsets.items()]
        request = [ConsumerGroupTopicPartitions(group, partitions)]
        (reply,) = _await_results(self._admin.alter_consumer_group_offsets(request)).values()
        assert not any(each.error for each in reply.topic_partitions)

    @_retry_on_kafka_error
    def list_members(self, group):
        futures = self._admin.describe_consumer_groups([group], request_timeout=_REQUEST_SECONDS)
        return _await_results(futures)[group].members

    @_retry_on_kafka_error
    def delete_group(self, group):
        """Waits until the group is empty."""
        _await_results(
            self._admin.delete_consumer_groups([group], request_timeout=_REQUEST_SECONDS)
        )

    def await_processed(self, group, sources, *watched, **poll_options):
        """Wait until what these topics hold now is committed, also behind one repartition."""
        internal = [
            topic for topic in self.list_topics(f"{group}-") if topic.endswith("-repartition")
        ]
        for topics in filter(None, (sources, internal)):
            ends = self.get_end_offsets(*topics)

            def has_reached(ends=ends):
                committed = self.get_committed_offsets(group)
                return all(committed.get(partition, 0) >= end for partition, end in ends.items())

            wait_until(has_reached, f"{topics} to be processed", *watched, **poll_options)

    def create_producer(self, **config):
        defaults = {"enable.idempotence": True, "partitioner": "murmur2_random"}
        return Producer(self._config | defaults | {"queue.buffering.max.messages": 0} | config)

    def send(self, topic, records, partitioner="murmur2_random", **options):
        """Each record is (key, value) or (key, value, timestamp). Waits for their delivery."""
        if partitioner not in self._producers:
            self._producers[partitioner] = self.create_producer(partitioner=partitioner)
        producer, failures = self._producers[partitioner], []
        options["on_delivery"] = lambda error, _: error and failures.append(error)
        for key, value, *timestamp in records:
            data = value if isinstance(value, bytes | None) else json.dumps(value)
            producer.produce(topic, data, key, timestamp=sum(timestamp), **options)
        assert producer.flush(DEADLINE) == 0
        assert not failures

    def create_consumer(self, topic, offset=OFFSET_BEGINNING, **config):
        settings = {
            "group.id": "reader",
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "fetch.wait.max.ms": 20,
            "fetch.queue.backoff.ms": 10,
        }
        consumer = Consumer(self._config | settings | config)
        consumer.assign(
            [TopicPartition(topic, number, offset) for number in self.list_topics()[topic]]
        )
        return consumer

    def read(self, topic, decode=json.loads):
        """All that is committed, in order within each partition."""
        return list(self.iter_messages(topic, decode))

    def iter_messages(self, topic, decode=json.loads, timeout=DEADLINE):
        """Yield the messages that `read` returns, as they arrive."""
        consumer = self.create_consumer(topic, **{"enable.partition.eof": True})
        unfinished = set(self.list_topics()[topic])
        deadline = time.monotonic() + timeout
        try:
            while unfinished:
                assert time.monotonic() < deadline, f"could not read {topic} to its end"
                for each in consumer.consume(10_000, 0.02):
                    if each.error() is None:
                        yield _decode_message(each, decode)
                    elif each.error().code() == KafkaError._PARTITION_EOF:
                        unfinished.discard(each.partition())
        finally:
            consumer.close()

    def read_at_least(self, count, topic, *watched, **options):
        def read_if_complete():
            messages = self.read(topic, **options)
            return len(messages) >= count and messages

        return wait_until(read_if_complete, f"{count} records in {topic}", *watched)

    @_retry_on_kafka_error
    def _list_offsets(self, topics, spec):
        known = self.list_topics()
        requested = {TopicPartition(topic, n): spec for topic in topics for n in known[topic]}
        found = _await_results(
            self._admin.list_offsets(requested, request_timeout=_REQUEST_SECONDS)
        )
        return {(each.topic, each.partition): info.offset for each, info in found.items()}

    def _await_partitions(self, topic, count):
        wait_until(lambda: len(self.list_topics().get(topic, ())) == count, f"{topic} to appear")
        self.get_end_offsets(topic)


def _decode_message(message, decode):
    key, value = message.key(), message.value()
    return Message(
        None if key is None else key.decode(errors="replace"),
        None if value is None else decode(value),
        message.partition(),
        message.offset(),
        dict(message.headers() or ()),
    )
