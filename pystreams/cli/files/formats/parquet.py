"""Parquet files, read one batch of rows at a time."""

import shutil
import tempfile
from contextlib import ExitStack
from typing import BinaryIO

from pystreams.cli.files.input_file import InputFile, Rows
from pystreams.lazy import import_extra

_BATCH_ROWS = 1024


def read_parquet_rows(input_file: InputFile) -> Rows:
    import_extra("pyarrow", "parquet")
    import pyarrow as pa
    import pyarrow.parquet as pq

    input_file.unit, number = "row", 0
    with ExitStack() as stack:
        stream = stack.enter_context(input_file.open_binary())
        seekable: BinaryIO
        # The footer is read first, so the content of a pipe or a compressed file is copied.
        if input_file.is_pipe or getattr(stream, "raw", None) is not input_file:
            seekable = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, seekable)
        else:
            seekable = stack.enter_context(open(input_file.fileno(), "rb", closefd=False))
        try:
            parquet = pq.ParquetFile(seekable, buffer_size=1 << 20, pre_buffer=False)
            for batch in parquet.iter_batches(_BATCH_ROWS, use_threads=False):
                for row in batch.to_pylist(maps_as_pydicts="strict"):
                    number += 1
                    yield number, row
                input_file.position = (input_file.size or 0) * number // parquet.metadata.num_rows
        except (pa.ArrowException, OSError, KeyError, OverflowError, ValueError) as error:
            problem = f"cannot read the Parquet file: {str(error).strip()}"
            raise input_file.create_error(number + 1, problem) from None
