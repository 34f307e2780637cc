"""`pystreams state dump` and `pystreams state load`."""

from collections.abc import Iterator
from functools import partial
from itertools import batched
from typing import Any

import click

from pystreams import serdes
from pystreams.cli.confirmation import confirmation_options
from pystreams.cli.files.encoders.factory import get_encoded_target
from pystreams.cli.files.input_file import InputFile
from pystreams.cli.files.options import FileOptions, ReadOptions, file_options
from pystreams.cli.files.output import (
    OutputRecord,
    create_json_converter,
    to_json_value,
    write_records,
)
from pystreams.cli.files.reader import RecordReader
from pystreams.cli.loading import load
from pystreams.cli.settings import Overrides
from pystreams.cli.state_change import open_session, run_change, session_options
from pystreams.runtime.changes.session import Change, ChangeSession
from pystreams.runtime.changes.store_rows import StoreLoader, StoreRow, dump_store, find_row_store
from pystreams.runtime.topics.pending_change import build_pending_change_error
from pystreams.serdes.base import get_codec
from pystreams.state.spec import StoreSpec

_LINES_PER_WRITE = 1024


@click.group("state")
def command() -> None:
    """Dump or load the rows of a stopped app's store."""


@command.command("dump")
@click.argument("app")
@click.argument("store")
@session_options
def dump_command(app: str, store: str, overrides: Overrides) -> None:
    """Print the rows of STORE as JSON Lines. They are read from its changelog."""
    loaded = load(app)
    spec = find_row_store(loaded.plan, store)
    convert_value = create_json_converter(spec.values)
    with open_session(loaded, overrides) as session:
        if pending := session.read_pending():
            raise build_pending_change_error(pending)
        for rows in batched(dump_store(session, spec), _LINES_PER_WRITE, strict=False):
            write_records(
                [
                    OutputRecord(None, to_json_value(key), convert_value(value), time, None, number)
                    for key, value, time, number in rows
                ]
            )


@command.command("load")
@click.argument("app")
@click.argument("store")
@click.argument("file")
@click.option("--replace", is_flag=True, help="Also delete the rows that FILE does not have.")
@confirmation_options
@file_options
@session_options
def load_command(
    app: str,
    store: str,
    file: str,
    replace: bool,
    dry_run: bool,
    yes: bool,
    file_options: FileOptions,
    overrides: Overrides,
) -> None:
    """Write the rows in FILE to STORE. A null value deletes its row.

    FILE is what `state dump` prints, or is read as by `run --input`. Nothing is written unless
    every row is valid, and nothing is sent downstream. If it is interrupted, run it again.
    """
    loaded = load(app)
    spec, options = find_row_store(loaded.plan, store), file_options.resolve(store, [store])
    with (
        InputFile(file, options.encoding) as input_file,
        open_session(loaded, overrides) as session,
    ):
        plan = partial(plan_load, session, spec, input_file, options, replaces_all=replace)
        run_change(session, "state load", plan, dry_run=dry_run, yes=yes)


def plan_load(
    session: ChangeSession,
    spec: StoreSpec,
    input_file: InputFile,
    options: ReadOptions,
    *,
    replaces_all: bool,
) -> Change:
    session.require_current_sizes()
    loader = StoreLoader(session, spec, replaces_all=replaces_all)
    return loader.plan(_read_entries(session, spec, loader, input_file, options))


def _read_entries(
    session: ChangeSession,
    spec: StoreSpec,
    loader: StoreLoader,
    input_file: InputFile,
    options: ReadOptions,
) -> Iterator[tuple[int, Any]]:
    topic = session.worker.layout.changelogs[spec.name]
    keys = (
        spec.keys if spec.kind in ("key_value", "versioned") else serdes.SessionWindowed(spec.keys)
    )
    decode_key, decode_value = (
        get_codec(serde, topic, is_key=is_key, target=get_encoded_target(serde, "store")).decode
        for serde, is_key in ((keys, True), (spec.values, False))
    )
    for record in RecordReader(input_file, topic, keys, spec.values, options, target="store"):
        try:
            key = None if record.key is None else decode_key(record.key)
            value = None if record.value is None else decode_value(record.value)
            # A partition in another topic's dump says nothing about this store.
            partition = None if record.topic else record.partition
            yield loader.convert_row(StoreRow(key, value, record.timestamp, partition))
        except (ValueError, TypeError) as error:
            raise input_file.create_error(record.line_number, error) from error
