"""Avro object container files. fastavro's own reader would inflate a block of any size."""

import io
import json
from collections.abc import Callable
from compression import bz2, lzma, zlib, zstd
from typing import Any, BinaryIO

import cramjam
import fastavro

from pystreams.cli.files.input_file import InputFile, Rows
from pystreams.errors import ConfigError
from pystreams.serdes.avro.errors import CONVERSION_ERRORS
from pystreams.serdes.avro.reader import compile_reader
from pystreams.serdes.avro.schema import parse_schema
from pystreams.serdes.avro.values import AvroRecord

# Writers end a block at about 64 kB, or after one larger record.
MAX_BLOCK_BYTES = 64 << 20
_TOO_LARGE = f"a block is larger than {MAX_BLOCK_BYTES >> 20} MiB"
_MAGIC = b"Obj\x01"
_SYNC_MARKER = {"type": "fixed", "name": "Marker", "size": 16}
_CORRUPTION_ERRORS = (
    *CONVERSION_ERRORS,
    RecursionError,
    ConfigError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
)


def read_avro_rows(input_file: InputFile) -> Rows:
    """Each record is an `AvroRecord` with the file's schema."""
    input_file.unit = "record"
    with input_file.open_binary() as stream:
        yield from _read_records(input_file, stream)


def _read_records(input_file: InputFile, stream: io.BufferedReader[Any]) -> Rows:
    number = 0
    if stream.read(len(_MAGIC)) != _MAGIC:
        raise input_file.create_error(1, "this is not an Avro container file")
    try:
        header, marker = _BoundedReader(stream).read_values(
            {"type": "map", "values": "bytes"}, _SYNC_MARKER
        )
        schema = parse_schema(json.loads(header.get("avro.schema", b"")))
        read = compile_reader(schema, schema)
        codec = header.get("avro.codec", b"null").decode()
        if codec not in _CODECS:
            raise ValueError(f"its codec is not one of {', '.join(_CODECS)}")
        while stream.peek(1):
            count, compressed, end = _BoundedReader(stream).read_values(
                "long", "bytes", _SYNC_MARKER
            )
            if end != marker:
                raise ValueError("a block does not end in the file's marker")
            block, position = _CODECS[codec](compressed), 0
            if max(len(block), count) > MAX_BLOCK_BYTES:
                raise ValueError(_TOO_LARGE)
            for _ in range(count):
                value, position = read(block, position)
                if position > len(block):
                    raise EOFError("a block ends too early")
                if type(value) is dict:
                    value = AvroRecord(value)
                    value.schema = schema
                number += 1
                yield number, value
            if position != len(block):
                raise ValueError("a block has bytes left after its records")
    except (*_CORRUPTION_ERRORS, cramjam.DecompressionError) as error:
        raise input_file.create_error(number + 1, f"cannot read the Avro file: {error}") from None


class _BoundedReader:
    """Reads the header or one block, up to MAX_BLOCK_BYTES."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._remaining_bytes = MAX_BLOCK_BYTES

    def read_values(self, *schemas: Any) -> list[Any]:
        return [fastavro.schemaless_reader(self, schema) for schema in schemas]  # type: ignore[arg-type]

    def read(self, size: int) -> bytes:
        self._remaining_bytes -= size + 1024  # also bounds the number of empty entries
        if size < 0 or self._remaining_bytes < 0:
            raise ValueError(_TOO_LARGE)
        data = self._stream.read(size)
        if len(data) < size:
            raise EOFError("it ends too early")
        return data


def _decompress_snappy(compressed: bytes) -> bytes:
    body, checksum = compressed[:-4], compressed[-4:]
    if cramjam.snappy.decompress_raw_len(body) > MAX_BLOCK_BYTES:
        raise ValueError(_TOO_LARGE)
    block = bytes(cramjam.snappy.decompress_raw(body))
    if zlib.crc32(block) != int.from_bytes(checksum):
        raise ValueError("a block's checksum is wrong")
    return block


def _decompress_bzip2(compressed: bytes) -> bytes:
    try:
        return bz2.BZ2Decompressor().decompress(compressed, MAX_BLOCK_BYTES + 1)
    except OSError as error:
        raise ValueError(error) from None


_CODECS: dict[str, Callable[[bytes], bytes]] = {
    "null": bytes,
    "deflate": lambda compressed: zlib.decompressobj(-15).decompress(
        compressed, MAX_BLOCK_BYTES + 1
    ),
    "snappy": _decompress_snappy,
    "zstandard": lambda compressed: zstd.ZstdDecompressor().decompress(
        compressed, MAX_BLOCK_BYTES + 1
    ),
    "bzip2": _decompress_bzip2,
    "xz": lambda compressed: lzma.LZMADecompressor().decompress(compressed, MAX_BLOCK_BYTES + 1),
}
