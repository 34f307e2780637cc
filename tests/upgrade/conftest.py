import pytest

from tests.upgrade.cluster import ApplicationCluster
from tests.upgrade.memory_cluster import MemoryApplicationCluster
from tests.upgrade.recording import Recording


@pytest.fixture(scope="session")
def recording():
    return Recording.load()


@pytest.fixture
def cluster(kafka, unique, tmp_path):
    cluster = ApplicationCluster(kafka, unique, tmp_path)
    yield cluster
    cluster.delete_topics()


@pytest.fixture
def memory_cluster(tmp_path):
    return MemoryApplicationCluster(tmp_path)
