"""One application's topics and processes on a Kafka cluster, driven from outside."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import closing, contextmanager
from pathlib import Path

import aiokafka
from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, ConfigSource, NewTopic, OffsetSpec

from tests.helpers import wait_until
from tests.servers.kafka import KafkaCluster
from tests.upgrade import scenario

PROJECT_ROOT = Path(__file__).parents[2]
TIMEOUT_SECONDS = 150
_QUIET_SECONDS = 8


@contextmanager
def open_kafka(directory, **options):
    """Yield the bootstrap servers of PYSTREAMS_TEST_KAFKA, or else of a new broker."""
    if servers := os.environ.get("PYSTREAMS_TEST_KAFKA"):
        yield servers
    else:
        with KafkaCluster(directory / "kafka", **options) as cluster:
            yield cluster.bootstrap_servers


class ApplicationProcess:
    """Runs a script with the pystreams package that is in `source_directory`."""

    def __init__(self, source_directory, script, arguments, log_path):
        self._log_path = log_path
        with log_path.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, Path(__file__).parent / script, *map(str, arguments)],
                env=os.environ | {"PYTHONPATH": str(source_directory)},
                stdout=log,
                stderr=log,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    @property
    def exit_status(self):
        return self._process.poll()

    def require_alive(self):
        assert self.exit_status is None, f"the application has exited:\n{self.log[-6000:]}"

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log, f"{text!r} in the log", self)

    def send_signal(self, number):
        self._process.send_signal(number)

    def stop(self):
        self.send_signal(signal.SIGTERM)
        assert self._process.wait(TIMEOUT_SECONDS) == 0, self.log[-6000:]

    def kill(self):
        self._process.kill()
        self._process.wait()


class ApplicationCluster:
    def __init__(self, bootstrap_servers, application_id, directory):
        self.bootstrap_servers = bootstrap_servers
        self.application_id = application_id
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self._config = {"bootstrap.servers": bootstrap_servers, "log_level": 0}
        self._admin = AdminClient(self._config)
        self._process_count = 0

    def start(self, source_directory=PROJECT_ROOT, script="application.py", instance="state"):
        self._process_count += 1
        arguments = [self.bootstrap_servers, self.application_id, self.directory, instance]
        log_path = self.directory / f"process-{self._process_count}.log"
        return ApplicationProcess(source_directory, script, arguments, log_path)

    def create_topics(self, topics):
        """`topics` maps each name to its partition count and settings."""
        request = [NewTopic(name, count, config=config) for name, (count, config) in topics.items()]
        _get_results(self._admin.create_topics(request))
        wait_until(lambda: self.list_topics().keys() >= topics.keys(), "the new topics")

    def create_source_and_sink_topics(self):
        names = [f"{self.application_id}.{topic}" for topic in scenario.TOPICS]
        self.create_topics(dict.fromkeys(names, (scenario.PARTITION_COUNT, {})))

    def delete_topics(self):
        if topics := list(self.list_topics()):
            _get_results(self._admin.delete_topics(topics))

    def list_topics(self):
        """Return the partition count of each of the application's topics."""
        topics = self._admin.list_topics(timeout=TIMEOUT_SECONDS).topics
        prefixes = (f"{self.application_id}-", f"{self.application_id}.")
        return {name: len(t.partitions) for name, t in topics.items() if name.startswith(prefixes)}

    def get_topic_settings(self, topics):
        """Return the settings that each topic overrides."""
        resources = [ConfigResource("topic", topic) for topic in topics]
        override = ConfigSource.DYNAMIC_TOPIC_CONFIG.value
        return {
            resource.name: {name: e.value for name, e in entries.items() if e.source == override}
            for resource, entries in _get_results(self._admin.describe_configs(resources)).items()
        }

    def get_identifiers(self):
        """Return the cluster's id and each topic's, as the release spells them."""
        topics = _get_results(self._admin.describe_topics(TopicCollection([*self.list_topics()])))
        identifiers = {name: _format_topic_id(topic.topic_id) for name, topic in topics.items()}
        return identifiers | {
            "cluster": self._admin.list_topics(timeout=TIMEOUT_SECONDS).cluster_id
        }

    def get_group_offsets(self):
        group = self.application_id
        # librdkafka crashes if it lists the offsets before the group coordinator is ready.
        _get_results(self._admin.describe_consumer_groups([group]))
        futures = self._admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
        committed = _get_results(futures)[group].topic_partitions
        return {(p.topic, p.partition): p.offset for p in committed}

    def set_group_offsets(self, offsets):
        """Each value is (offset, metadata). confluent-kafka would append a NUL to the metadata."""
        entries = {aiokafka.TopicPartition(*key): entry for key, entry in offsets.items()}

        async def commit():
            async with aiokafka.AIOKafkaConsumer(
                bootstrap_servers=self.bootstrap_servers,
                group_id=self.application_id,
                enable_auto_commit=False,
            ) as consumer:
                consumer.assign(list(entries))
                await consumer.commit(entries)

        asyncio.run(commit())

    def produce(self, records):
        """Each record is (topic, partition or -1, key, value, timestamp, headers)."""
        settings = {"enable.idempotence": True, "partitioner": "murmur2_random"}
        settings["queue.buffering.max.messages"] = 0  # no limit
        producer, errors = Producer(self._config | settings), []
        for topic, partition, key, value, timestamp, headers in records:
            producer.produce(
                topic,
                value,
                key,
                partition,
                timestamp=timestamp,
                headers=headers,
                on_delivery=lambda error, _: error and errors.append(error),
            )
        assert producer.flush(TIMEOUT_SECONDS) == 0
        assert not errors

    def send_stages(self, stages):
        self.produce(scenario.build_records(self.application_id, stages))

    def count_offsets(self, topic):
        """Return the sum of the last stable offsets, which counts markers and aborted records."""
        numbers = range(self.list_topics()[topic])
        request = {TopicPartition(topic, number): OffsetSpec.latest() for number in numbers}
        futures = self._admin.list_offsets(request, isolation_level=IsolationLevel.READ_COMMITTED)
        return sum(result.offset for result in _get_results(futures).values())

    def stream_messages(self, topics):
        """Yield the committed messages, in order within each partition."""
        counts, deadline = self.list_topics(), time.monotonic() + TIMEOUT_SECONDS
        unfinished = {(topic, number) for topic in topics for number in range(counts[topic])}
        settings = {
            "group.id": "reader",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 20,
            "fetch.queue.backoff.ms": 10,
        }
        with closing(Consumer(self._config | settings)) as consumer:
            consumer.assign([TopicPartition(*each, OFFSET_BEGINNING) for each in unfinished])
            while unfinished:
                assert time.monotonic() < deadline, f"timed out reading {topics}"
                for message in consumer.consume(10_000, 0.05):
                    if message.error() is None:
                        yield message
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        unfinished.discard((message.topic(), message.partition()))

    def read(self, topics):
        """Return the committed messages of each (topic, partition)."""
        messages = defaultdict(list)
        for message in self.stream_messages(topics):
            messages[message.topic(), message.partition()].append(message)
        return messages

    def read_output(self):
        partitions = self.read([f"{self.application_id}.output"]).values()
        return scenario.summarize_output(
            (m.key(), m.value(), m.timestamp()[1]) for messages in partitions for m in messages
        )

    def wait_for_next_commit(self, *processes):
        before = self.get_group_offsets()
        wait_until(lambda: self.get_group_offsets() != before, "a commit", *processes)

    def wait_for_input_commit(self, *processes):
        sources = self.read([f"{self.application_id}.{topic}" for topic in ("orders", "prices")])

        def is_committed():
            offsets = self.get_group_offsets()
            return all(offsets.get(p, 0) > log[-1].offset() for p, log in sources.items())

        wait_until(is_committed, "the input to be committed", *processes)

    def wait_for_output(self, *processes, expected=None):
        """Wait until the input is committed and the output is `expected` or no longer changes."""
        self.wait_for_input_commit(*processes)
        previous, changed_at = None, time.monotonic()

        def is_complete():
            nonlocal previous, changed_at
            if (output := self.read_output()) != previous:
                previous, changed_at = output, time.monotonic()
            quiet_seconds = _QUIET_SECONDS if expected is None else 4 * _QUIET_SECONDS
            return output == expected or time.monotonic() - changed_at > quiet_seconds

        wait_until(is_complete, "the output to be complete", *processes)


def _get_results(futures):
    return {key: future.result(TIMEOUT_SECONDS) for key, future in futures.items()}


def _format_topic_id(topic_id):
    halves = topic_id.get_most_significant_bits(), topic_id.get_least_significant_bits()
    return b"".join(half.to_bytes(8, signed=True) for half in halves).hex()
