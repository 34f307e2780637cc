"""Decompression of record batches, with a limit on the output size."""

import mmap
import zlib
from collections.abc import Buffer, Callable, Iterator
from compression import zstd
from typing import Any

import cramjam

CODECS = {None: 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}

_GZIP_WINDOW_BITS = zlib.MAX_WBITS | 16
_XERIAL_MAGIC, _XERIAL_HEADER_BYTES = b"\x82SNAPPY\0", 16
_MAX_LZ4_RATIO = 255


class SizeLimitError(Exception):
    """The decompressed data exceeds `max_bytes`."""


def decompress(codec: int, data: memoryview, max_bytes: int) -> list[Buffer]:
    """Return the decompressed data in parts. Raises `SizeLimitError` or the codec's own error."""
    return list(_DECOMPRESSORS[codec](data, max_bytes))


def _decompress_frames(
    create_decompressor: Callable[[], Any], data: memoryview, max_bytes: int
) -> Iterator[Buffer]:
    while data:
        decompressor = create_decompressor()
        part = decompressor.decompress(data, max_bytes + 1)
        max_bytes -= len(part)
        if max_bytes < 0:
            raise SizeLimitError
        if not decompressor.eof:
            raise EOFError("the compressed frame is incomplete")
        yield part
        data = decompressor.unused_data


def _decompress_gzip(data: memoryview, max_bytes: int) -> Iterator[Buffer]:
    return _decompress_frames(lambda: zlib.decompressobj(_GZIP_WINDOW_BITS), data, max_bytes)


def _decompress_zstd(data: memoryview, max_bytes: int) -> Iterator[Buffer]:
    return _decompress_frames(zstd.ZstdDecompressor, data, max_bytes)


def _decompress_snappy(data: memoryview, max_bytes: int) -> Iterator[Buffer]:
    blocks = list(_split_snappy_blocks(data))
    if sum(map(cramjam.snappy.decompress_raw_len, blocks)) > max_bytes:
        raise SizeLimitError
    return map(cramjam.snappy.decompress_raw, blocks)


def _split_snappy_blocks(data: memoryview) -> Iterator[memoryview]:
    """Java clients write length-prefixed blocks after a header; librdkafka writes one raw block."""
    if data[: len(_XERIAL_MAGIC)] != _XERIAL_MAGIC:
        yield data
        return
    start = _XERIAL_HEADER_BYTES
    while start < len(data):
        end = start + 4 + int.from_bytes(data[start : start + 4])
        yield data[start + 4 : end]
        start = end


def _decompress_lz4(data: memoryview, max_bytes: int) -> Iterator[Buffer]:
    if _MAX_LZ4_RATIO * len(data) <= max_bytes:  # mapping memory would dominate for small batches
        yield cramjam.lz4.decompress(data)
        return
    # cramjam has no incremental decoder. Pages of an anonymous map use memory only when written.
    output = mmap.mmap(-1, max_bytes)
    try:
        size = cramjam.lz4.decompress_into(data, output)
    except cramjam.DecompressionError as error:
        if "failed to write whole buffer" in str(error):
            raise SizeLimitError from None
        raise
    yield memoryview(output)[:size]


_DECOMPRESSORS = {
    CODECS["gzip"]: _decompress_gzip,
    CODECS["snappy"]: _decompress_snappy,
    CODECS["lz4"]: _decompress_lz4,
    CODECS["zstd"]: _decompress_zstd,
}
