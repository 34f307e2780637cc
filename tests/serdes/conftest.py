import pytest

from tests.serdes.mock_registry import MockRegistry
from tests.servers import registry, require


@pytest.fixture(scope="session")
def apicurio():
    """The URL of a real registry. Tests share it, so their subjects start with `unique`."""
    require(registry.describe_missing())
    with registry.SchemaRegistry() as server:
        yield server.url


@pytest.fixture
def mock():
    with MockRegistry() as server:
        yield server
