"""The traps in rocksdict that would lose data."""

import os
import subprocess
import sys

import pytest
import rocksdict

from pystreams.errors import CorruptStateError, StateError
from pystreams.state.rocks import Database


def filled(path):
    database = Database(path)
    entries = {b"%06d" % number: os.urandom(100) for number in range(5000)}
    database.get_backend("s", 0).write(entries, b"checkpoint")
    database.close()
    return entries


def test_state_reopens_whole_and_a_scan_holds_no_lock(tmp_path):
    entries = filled(tmp_path)
    for _ in range(2):
        database = Database(tmp_path)
        assert dict(database.get_backend("s", 0).read_page(b"", None, False, 10_000)) == entries
        assert database.list_partitions() == [("s", 0)]
        database.close()


def test_a_corrupt_block_does_not_look_like_the_end_or_like_absent_keys(tmp_path):
    entries = filled(tmp_path)
    with max(tmp_path.glob("*.sst"), key=os.path.getsize).open("r+b") as file:
        file.seek(200_000)
        file.write(bytes(100))
    database = Database(tmp_path)
    with pytest.raises(CorruptStateError):
        database.get_backend("s", 0).read_page(b"", None, False, 10_000)
    with pytest.raises(CorruptStateError):
        database.get_backend("s", 0).get_many(list(entries))
    database.close()


@pytest.mark.parametrize("deleted_pattern", ["*.sst", "MANIFEST-*", "CURRENT"])
def test_a_directory_with_a_file_missing_starts_empty(tmp_path, deleted_pattern):
    filled(tmp_path / "db")
    for file in (tmp_path / "db").glob(deleted_pattern):
        file.unlink()
    database = Database(tmp_path / "db")
    assert (database.list_partitions(), database.get_backend("s", 0).get(b"000001")) == ([], None)
    database.close()


def test_values_are_never_unpickled(tmp_path):
    filled(tmp_path)
    (tmp_path / "rocksdict-config.json").write_text('{"raw_mode":false,"prefix_extractors":{}}')
    database = Database(tmp_path)
    assert database.get_backend("s", 0).checkpoint == b"checkpoint"
    database.close()


def test_a_newer_format_is_refused_not_deleted(tmp_path):
    filled(tmp_path)
    with rocksdict.Rdict(str(tmp_path), rocksdict.Options(raw_mode=True)) as raw:
        raw[b"\x00"] = b"3"
    with pytest.raises(StateError, match="newer pystreams"):
        Database(tmp_path)
    assert list(tmp_path.glob("*.sst"))


def test_a_crash_keeps_entries_and_checkpoint_together(tmp_path):
    script = f"""
import os, pathlib
from pystreams.state.rocks import Database
backend = Database(pathlib.Path({str(tmp_path)!r})).get_backend("s", 0)
for number in range(700):
    backend.write({{b"%04d" % number: os.urandom(100_000)}}, b"%04d" % number)
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
    database = Database(tmp_path)
    backend = database.get_backend("s", 0)
    keys = [key for key, _ in backend.read_page(b"", None, False, 1000)]
    assert keys == [b"%04d" % number for number in range(int(backend.checkpoint or -1) + 1)]
    database.close()
