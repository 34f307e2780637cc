from contextlib import closing

import pytest

from pystreams.transport.kafka import KafkaTransport
from tests.transport.helpers import create_topic


@pytest.fixture
def admin(kafka):
    with closing(KafkaTransport(kafka)) as transport:
        yield transport


@pytest.fixture
def topic(admin, unique):
    """The name of a new topic with three partitions."""
    create_topic(admin, unique, 3)
    return unique
