from contextlib import ExitStack

import pytest

from pystreams.runtime.restoration.changelog_reader import ChangelogReader
from tests.cluster.fixture import ClusterFixture
from tests.cluster.launch import SHORT_INTERVALS
from tests.cluster.memory import MemoryFixture
from tests.servers.proxy import KafkaProxy


@pytest.fixture
def create_fixture(unique, tmp_path, monkeypatch):
    monkeypatch.setattr("pystreams.runtime.process.runner.RuntimeIntervals", SHORT_INTERVALS)
    with ExitStack() as stack:
        yield lambda servers, name=unique: ClusterFixture(servers, name, tmp_path, stack)


@pytest.fixture
def proxy(kafka):
    with KafkaProxy(kafka) as proxy:
        yield proxy


@pytest.fixture
def fixture(proxy, create_fixture, kafka):
    """Depends on `proxy` only so that the proxy outlives the apps."""
    return create_fixture(kafka)


@pytest.fixture
def held_restores(monkeypatch):
    """A set of partitions, whose restores make no progress."""
    held, step = set(), ChangelogReader.restore_batch

    def gated_step(restore):
        return restore.progress.partition not in held and step(restore)

    monkeypatch.setattr(ChangelogReader, "restore_batch", gated_step)
    return held


@pytest.fixture
def memory(tmp_path):
    return MemoryFixture(tmp_path)
