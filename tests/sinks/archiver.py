"""An app that archives one topic to a directory and to S3, and faults to inject into it."""

import json
import os
import signal
from datetime import timedelta

from pystreams import serdes
from pystreams.sinks.parquet.local import LocalFileSystem
from pystreams.sinks.parquet.s3 import S3FileSystem
from tests.cluster.launch import print_line
from tests.sinks.schemas import V1, V2


def registry():
    """Every process gets the same ids."""
    known = serdes.InMemoryRegistry()
    for schema in (V1, V2):
        serdes.Avro(schema, registry=known).serialize({"id": 0, "name": ""}, "any")
    return known


def topology(builder, name):
    directory, s3 = json.loads(os.environ["ARCHIVER"])
    stream = builder.stream(name, value_serde=serdes.Avro(registry=registry()))
    stream.to_parquet(directory, max_age=timedelta(milliseconds=300), partition_by="name")
    stream.to_parquet(f"s3://{name}", s3=s3, max_age=timedelta(milliseconds=500), max_rows=400)


def _interrupt(owner, name, number, *, is_after):
    original = getattr(owner, name)

    def interrupted(*arguments):
        setattr(owner, name, original)
        result = original(*arguments) if is_after else None
        print_line("interrupted")
        os.kill(os.getpid(), number)
        if not is_after:
            result = original(*arguments)
        print_line("resumed")
        return result

    setattr(owner, name, interrupted)


def kill_at(app, moment):
    owner, name, is_after = MOMENTS[moment]
    _interrupt(owner, name, signal.SIGKILL, is_after=is_after)


def freeze_before_an_upload(app):
    _interrupt(S3FileSystem, "publish", signal.SIGSTOP, is_after=False)


MOMENTS = {
    "after an upload": (S3FileSystem, "publish", True),
    "before a link": (os, "link", False),
    "before an upload": (S3FileSystem, "publish", False),
    "after a link": (os, "link", True),
    "after a file": (LocalFileSystem, "publish", True),
}
