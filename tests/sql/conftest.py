from contextlib import closing

import pytest

from tests.servers import postgresql, require
from tests.sql.database import TestDatabase


@pytest.fixture(scope="session")
def postgres_server():
    require(postgresql.PROGRAM.describe_missing())
    with postgresql.PostgresServer() as server:
        yield server


@pytest.fixture
def postgres(postgres_server, unique):
    """An empty schema, which is the connection's default."""
    with postgres_server.connect() as connection:
        connection.execute(f"CREATE SCHEMA {unique}")
    url = f"{postgres_server.url}?options=-csearch_path%3D{unique}"
    with closing(TestDatabase(url)) as database:
        yield database


@pytest.fixture
def sqlite(tmp_path):
    with closing(TestDatabase(f"sqlite:///{tmp_path}/test.db")) as database:
        yield database


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    return request.getfixturevalue(request.param)
