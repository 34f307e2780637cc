import pytest

from pystreams.state.backend import MemoryBackend
from pystreams.state.rocks import Database


@pytest.fixture(params=["memory", "rocksdb"])
def backend(request, tmp_path):
    if request.param == "memory":
        yield MemoryBackend()
        return
    database = Database(tmp_path / "db")
    for neighbour in range(1, 6):  # their entries must never show
        database.get_backend("store", neighbour).write({b"": b"x", b"\xff": b"x"}, b"")
    yield database.get_backend("store", 0)
    database.close()
