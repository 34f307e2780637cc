"""The operator behind `KStream.to_parquet`.

1. Each row is checked and staged in the task's store, so it is committed with its input.
2. When a file is full or old enough, its plan is committed: its name, schema and rows.
3. Only then is the file built, and published if it is absent. After a crash this is repeated.
4. The plan and the rows are deleted.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

from pystreams.errors import SerializationError
from pystreams.names import get_changelog_name
from pystreams.operators.base import Forward, Operator, OperatorBinding, TaskContext
from pystreams.record import Headers
from pystreams.serdes.avro.binary import encode_long
from pystreams.serdes.avro.coercion import Strictness
from pystreams.serdes.avro.errors import CONVERSION_ERRORS, make_write_error
from pystreams.serdes.avro.schema import AvroSchema
from pystreams.serdes.avro.serde import Avro
from pystreams.serdes.avro.values import AvroRecord
from pystreams.serdes.avro.writer import compile_writer
from pystreams.sinks.parquet.directories import create_path_segments
from pystreams.sinks.parquet.evolution import SchemaEvolution
from pystreams.sinks.parquet.file_system import FileSystem
from pystreams.sinks.parquet.open_files import OpenFiles
from pystreams.sinks.parquet.options import Options
from pystreams.sinks.parquet.projection import Projection
from pystreams.sinks.parquet.publisher import Publisher
from pystreams.sinks.parquet.staging import StagingStore
from pystreams.state.entries import ByteEntries
from pystreams.state.undo import UndoableValue

_PLAIN_TYPES = frozenset({dict, AvroRecord})
_KEPT_TYPES = (bytes, bytearray, date, datetime, time, Decimal, UUID)


class _Route(NamedTuple):
    """For the values of one schema."""

    encode: Callable[[Any, int], tuple[bytes, str]]  # to the row, and its directory
    file_schema: int


@dataclass(frozen=True)
class ParquetSink(Operator):
    file_system: FileSystem
    topic: str  # in the files' paths
    by_input_topic: bool  # each input topic has its own files, and `topic` is only a fallback
    values: Avro  # knows each value's schema
    store: str
    options: Options

    only_reads = True

    def bind(self, binding: OperatorBinding) -> Forward:
        task, schema_of, topic = binding.task, self.values.schema_of, self.topic
        sink_task = _SinkTask(self, task)
        routes, add, by_input_topic = sink_task.routes, sink_task.files.add, self.by_input_topic
        skips_tombstones = self.options.tombstones == "skip"

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            if type(value) not in _PLAIN_TYPES:
                if value is None:
                    if skips_tombstones:
                        return
                    raise SerializationError(
                        "a null value makes no Parquet row: map it to one, "
                        "or give to_parquet tombstones='skip'"
                    )
                if isinstance(value, msgspec.Struct) or hasattr(value, "model_dump"):
                    value = _to_builtins(value)
            schema = schema_of(value)
            encode, file_schema = routes.value.get(schema) or sink_task.route(schema)
            row, directory = encode(value, timestamp)
            input_topic = (
                by_input_topic and task.current_record(key, value, timestamp, headers).topic
            )
            add((input_topic or topic, directory, file_schema), row)

        return process


class _SinkTask:
    """One sink in one task."""

    def __init__(self, sink: ParquetSink, task: TaskContext) -> None:
        self._sink, self._task = sink, task
        options, store = sink.options, ByteEntries(task.get_store(sink.store).entry_store)
        # Where the app has a schema of its own, the files have that one.
        compatibility = options.schema_compatibility if sink.values.schema is None else "NONE"
        self._evolution = SchemaEvolution(store, task.undo, compatibility)
        staging = StagingStore(
            store,
            task.get_destination(get_changelog_name(sink.store), internal=True).max_record_bytes,
        )
        publisher = Publisher(task, staging, self._evolution, sink.file_system, options)
        self.files = OpenFiles(task, staging, options, publisher.add)
        self.routes = UndoableValue[dict[AvroSchema, _Route]](task.undo, {})

        plans = staging.list_plans()  # a task starts from committed state
        self.files.resume([plan for plan in plans if not plan.reason])
        # A generator, so that a retried start does not add them twice.
        finished = (plan for plan in plans if plan.reason)
        task.on_start(lambda: publisher.add(finished))
        task.before_commit(self._save)
        task.on_stop(lambda: self.files.finish("stop"))

    def route(self, schema: AvroSchema) -> _Route:
        number = self._evolution.register_schema(schema.text)
        file_schema, replaced = self._evolution.select_file_schema(number)
        self.files.finish("schema", replaced)
        route = _Route(self._create_encoder(schema, number, file_schema), file_schema)
        kept = {
            s: each for s, each in self.routes.value.items() if each.file_schema not in replaced
        }
        self.routes.set({**kept, schema: route})
        return route

    def _save(self) -> bool:
        self.files.save()
        return False

    def _create_encoder(
        self, schema: AvroSchema, number: int, file_schema: int
    ) -> Callable[[Any, int], tuple[bytes, str]]:
        sink, task = self._sink, self._task
        table, target = self._evolution.get_table(number), self._evolution.get_table(file_schema)
        prefix = encode_long(number)
        write, read = compile_writer(schema, Strictness.LOSSLESS, prefix), table.root.reader()
        convert = Projection(table, target).convert
        is_only_schema = schema is sink.values.schema
        path_segments = create_path_segments(
            sink.options, target, task.wall_clock, is_only_schema=is_only_schema
        )
        default_directory = f"partition={task.partition}"
        # Directories are chosen from the projected row. JSON columns can still refuse a value.
        reads_back = bool(sink.options.fields or sink.options.time_field or table.has_json)

        def encode(value: Any, timestamp: int) -> tuple[bytes, str]:
            data, row = write(value), None
            try:
                if reads_back:
                    row = read(data, len(prefix))[0]
                    row = convert(row) if convert else row
            except (*CONVERSION_ERRORS, RecursionError) as error:
                raise make_write_error(schema, error) from None
            if not path_segments:
                return data, default_directory
            return data, "/".join([segment(row, timestamp) for segment in path_segments])

        return encode


def _to_builtins(value: Any) -> Any:
    """A msgspec Struct or a Pydantic model, as dicts."""
    return msgspec.to_builtins(
        value, builtin_types=_KEPT_TYPES, enc_hook=lambda model: model.model_dump()
    )
