import pytest

from pystreams import serdes
from pystreams.cli.files.input_file import InputFile
from pystreams.cli.files.options import ReadOptions
from pystreams.cli.files.reader import RecordReader
from tests.cli.shell import Shell

STRING, JSON = serdes.String(), serdes.Json()


@pytest.fixture
def shell(tmp_path):
    with Shell(tmp_path) as shell:
        yield shell


@pytest.fixture
def read_records(tmp_path, monkeypatch):
    """Write a file, and return its records with the keys and values deserialized."""
    monkeypatch.chdir(tmp_path)

    def read_records(content, name="f.csv", keys=STRING, values=JSON, **settings):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        options = ReadOptions(**settings)
        with InputFile(name, options.encoding) as input_file:
            records = list(RecordReader(input_file, "t", keys, values, options))
        for record in records:
            record.key = keys.deserialize(record.key, "t", is_key=True)
            record.value = values.deserialize(record.value, "t")
        return records

    return read_records


@pytest.fixture
def read(read_records):
    """Return a file's values, or with `as_records`, its (key, value, timestamp) tuples."""

    def read(*arguments, as_records=False, **settings):
        records = read_records(*arguments, **settings)
        return [(r.key, r.value, r.timestamp) if as_records else r.value for r in records]

    return read
