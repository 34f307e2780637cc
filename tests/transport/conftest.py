from contextlib import ExitStack, closing

import pytest

from pystreams.transport.kafka import KafkaTransport
from tests.servers.proxy import KafkaProxy
from tests.transport.helpers import create_topic


@pytest.fixture
def connect_to():
    """Creates Kafka transports, and closes them after the test."""
    with ExitStack() as stack:

        def connect(servers, **settings):
            transport = KafkaTransport(servers, **{"outage_timeout": 30, **settings})
            return stack.enter_context(closing(transport))

        yield connect


@pytest.fixture
def transport(connect_to, kafka):
    return connect_to(kafka)


@pytest.fixture
def partition(transport, unique):
    return create_topic(transport, unique)[0]


@pytest.fixture
def proxy(kafka):
    with KafkaProxy(kafka) as proxy:
        yield proxy


@pytest.fixture
def proxied(connect_to, proxy):
    return connect_to(proxy.address)


@pytest.fixture
def no_propagation_wait(monkeypatch):
    """Raise `MissingTopicError` without waiting for topic metadata to propagate."""
    monkeypatch.setattr("pystreams.transport.kafka.retries.TOPIC_PROPAGATION_SECONDS", 0.2)
