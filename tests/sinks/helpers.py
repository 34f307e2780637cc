"""Short ways to run a sink and read its files."""

import duckdb
import pyarrow.parquet as pq
from fsspec.implementations.arrow import ArrowFSWrapper
from pyarrow.fs import S3FileSystem

from pystreams import StreamsBuilder, serdes
from pystreams.testing import TopologyTestDriver


class Archive(TopologyTestDriver):
    """Writes the Avro topic `in`, whatever its schemas, to Parquet, and `then` sees it."""

    def __init__(self, url, *, partitions=1, on_error="fail", then=None, **options):
        self.registry = serdes.InMemoryRegistry("NONE")
        builder = StreamsBuilder()
        values = serdes.Avro(registry=self.registry)
        stream = builder.stream("in", value_serde=values)
        stream.to_parquet(url, **options)
        if then:
            stream.foreach(then)
        super().__init__(builder.build(), partitions=partitions, on_error=on_error)

    def topic(self, schema):
        return self.input("in", value_serde=serdes.Avro(schema, registry=self.registry))

    def send(self, schema, value, **details):
        self.topic(schema).pipe(None, value, **details)

    @property
    def rotations(self):
        return self.metrics()["parquet_rotations"]


def files_in(directory):
    """The rows of every file, hidden or not, by its path below `topics`."""
    return {
        path.relative_to(directory / "topics").as_posix(): pq.ParquetFile(path).read().to_pylist()
        for path in sorted(directory.rglob("*"))
        if path.is_file()
    }


def contents(directory):
    return list(files_in(directory).values())


class _Lake(ArrowFSWrapper):
    protocol = "lake"

    @classmethod
    def _strip_protocol(cls, path):
        return path.removeprefix("lake://")


def duckdb_on(server):
    """A DuckDB that reads `lake://bucket/...` from the server, and downloads no extension."""
    settings = server.settings
    files = S3FileSystem(
        endpoint_override=server.url,
        region=settings["region_name"],
        access_key=settings["aws_access_key_id"],
        secret_key=settings["aws_secret_access_key"],
    )
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.register_filesystem(_Lake(files, skip_instance_cache=True))
    return database
