"""From a file's staged rows to Parquet."""

import hashlib
from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from pystreams.errors import StateError
from pystreams.serdes.avro.binary import read_long
from pystreams.serdes.avro.reader import Reader
from pystreams.sinks.parquet.evolution import SchemaEvolution
from pystreams.sinks.parquet.options import Options
from pystreams.sinks.parquet.projection import Converter, Projection
from pystreams.sinks.parquet.staging import FilePlan

FORMAT = "1"
DIGEST_KEY = "pystreams.digest"

# A row group is built without yielding, while the worker's other tasks wait.
_ROWS_PER_GROUP = 1 << 17
_ROWS_PER_BATCH = 2048
_BATCHES_PER_BUDGET = 256  # rows as Python objects take many times their bytes


class FileBuilder:
    """Once `write_row_groups` has ended, `digest` identifies the content, whichever version of
    pyarrow wrote it."""

    def __init__(self, plan: FilePlan, evolution: SchemaEvolution, options: Options) -> None:
        self._plan, self._evolution, self._options = plan, evolution, options
        self._table = evolution.get_table(plan.schema)
        self._hash = hashlib.sha256(evolution.get_text(plan.schema).encode())
        self._rows_hash = hashlib.sha256()
        self._bytes_read = 0
        self.dropped: set[str] = set()

    @property
    def digest(self) -> str:
        return hashlib.sha256(self._hash.digest() + self._rows_hash.digest()).hexdigest()

    def write_row_groups(self, runs: Iterable[bytes], out: IO[bytes]) -> Generator[None]:
        """Pauses after each row group, with no rows in memory."""
        schema, rows, written = pa.schema(self._table.root.type), self._decode_rows(runs), 0
        with pq.ParquetWriter(out, schema, compression=self._options.compression) as writer:
            while written < self._plan.rows and (count := self._write_group(writer, rows)):
                if (written := written + count) < self._plan.rows:
                    yield
            if written != self._plan.rows:
                raise StateError(
                    f"{self._plan.path} should have {self._plan.rows} rows, but the sink's store "
                    f"holds {written}: its changelog has lost records"
                )
            metadata = {
                "pystreams.format": FORMAT,
                "pystreams.schema": self._evolution.get_text(self._plan.schema),
                DIGEST_KEY: self.digest,
            }
            if self.dropped:
                metadata["pystreams.dropped_columns"] = ",".join(sorted(self.dropped))
            writer.add_key_value_metadata(metadata)

    def _write_group(self, writer: pq.ParquetWriter, rows: Iterator[Any]) -> int:
        # The other half of the budget is for the encoded copy.
        remaining_bytes, count, batches = self._options.memory_budget // 2, 0, []
        while count < _ROWS_PER_GROUP and remaining_bytes > 0 and (batch := self._take_batch(rows)):
            batches.append(pa.RecordBatch.from_struct_array(pa.array(batch, self._table.root.type)))
            count += len(batch)
            remaining_bytes -= batches[-1].nbytes
        if batches:
            writer.write_table(pa.Table.from_batches(batches), row_group_size=count)
        return count

    def _take_batch(self, rows: Iterator[Any]) -> list[Any]:
        batch, byte_limit = (
            [],
            self._bytes_read + self._options.memory_budget // _BATCHES_PER_BUDGET,
        )
        for row in islice(rows, _ROWS_PER_BATCH):
            batch.append(row)
            if self._bytes_read > byte_limit:
                break
        return batch

    def _decode_rows(self, runs: Iterable[bytes]) -> Iterator[Any]:
        readers: dict[int, tuple[Reader, Converter | None]] = {}
        for run in runs:
            self._rows_hash.update(run)
            position, end, before = 0, len(run), self._bytes_read
            while position < end:
                number, position = read_long(run, position)
                if number not in readers:
                    readers[number] = self._create_reader(number)
                read, convert = readers[number]
                row, position = read(run, position)
                self._bytes_read = before + position
                yield convert(row) if convert else row

    def _create_reader(self, number: int) -> tuple[Reader, Converter | None]:
        written = self._evolution.get_table(number)
        projection = Projection(written, self._table)
        self._hash.update(self._evolution.get_text(number).encode())
        self.dropped.update(projection.dropped)
        return written.root.reader(), projection.convert
