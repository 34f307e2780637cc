import os
import signal
import uuid
from contextlib import ExitStack

import pytest

from pystreams import StreamsBuilder
from tests.servers import maven, require
from tests.servers.kafka import KafkaCluster

# A shell's background job ignores SIGINT, which the processes that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def builder():
    return StreamsBuilder()


@pytest.fixture(scope="session")
def java():
    """The classpath of Kafka, Kafka Streams and Avro."""
    require(maven.describe_missing())
    return maven.classpath()


@pytest.fixture(scope="session")
def kafka(request, tmp_path_factory):
    """The bootstrap servers of a broker that all tests share. Never stop or reconfigure it."""
    if existing := os.environ.get("PYSTREAMS_TEST_KAFKA"):
        yield existing
        return
    request.getfixturevalue("java")
    with KafkaCluster(tmp_path_factory.mktemp("kafka")) as cluster:
        yield cluster.bootstrap_servers


@pytest.fixture
def unique():
    """A prefix for topic and group names that no other test uses."""
    return f"t{uuid.uuid4().hex[:10]}"


@pytest.fixture
def fixture(kafka, unique, tmp_path):
    """One application's topics and instances on the shared broker."""
    from tests.cluster.fixture import ClusterFixture  # imports confluent_kafka

    with ExitStack() as stack:
        yield ClusterFixture(kafka, unique, tmp_path, stack)
