"""A file or standard input, decompressed, as bytes or as lines."""

import io
import os
import re
import select
import stat
import sys
from collections.abc import Callable, Iterator
from compression import bz2, gzip, lzma, zlib, zstd
from contextlib import contextmanager
from functools import partial
from pathlib import PurePath
from time import monotonic
from typing import Any, BinaryIO

from pystreams.cli.exits import CommandError, Exit

# In characters. By default Kafka accepts records of 1 MB.
MAX_LINE_LENGTH = 8 << 20
IDLE_INTERVAL_SECONDS = 0.1

_COMPRESSION_EXTENSIONS = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")
# By magic number. Each reads concatenated streams too.
_DECOMPRESSORS: dict[bytes, Callable[[BinaryIO], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,  # a frame, or a skippable frame
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_READ_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError)

# A line number, or an item number in a format without lines, and the parsed content.
type Rows = Iterator[tuple[int, Any]]


class InputFile(io.RawIOBase):
    """While a pipe has nothing to read, `on_idle` is called every IDLE_INTERVAL_SECONDS."""

    def __init__(self, path: str, encoding: str) -> None:
        self.label = "standard input" if path == "-" else path
        self.unit = "line"
        self.position = 0  # in bytes, before decompression
        self.on_idle: Callable[[], None] | None = None
        self._encoding = encoding
        self._next_idle_time = 0.0
        try:
            self._file = io.FileIO(sys.stdin.fileno() if path == "-" else path, closefd=path != "-")
        except OSError as error:
            raise CommandError(Exit.USAGE, f"cannot read {self.label}: {error.strerror}") from None
        self.status = os.fstat(self._file.fileno())
        self.size = self.status.st_size if stat.S_ISREG(self.status.st_mode) else None

    @property
    def is_pipe(self) -> bool:
        return self.size is None

    @property
    def extension(self) -> str:
        """In lower case, ignoring a compression suffix."""
        path = PurePath(self.label.lower())
        return PurePath(path.stem).suffix if path.suffix in _COMPRESSION_EXTENSIONS else path.suffix

    def fileno(self) -> int:
        return self._file.fileno()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self.on_idle and self.is_pipe and os.name == "posix":
            while not self._wait_readable(self._next_idle_time - monotonic()):
                self.on_idle()
                self._next_idle_time = monotonic() + IDLE_INTERVAL_SECONDS
        count = self._file.readinto(buffer) or 0
        self.position += count
        return count

    def close(self) -> None:
        super().close()
        if hasattr(self, "_file"):
            self._file.close()

    @contextmanager
    def open_binary(self) -> Iterator[io.BufferedReader[Any]]:
        """Yield the decompressed content. Corrupt compressed data raises `CommandError`."""
        stream: io.BufferedReader[Any] = io.BufferedReader(self)
        head = stream.peek()
        decompress = next((d for magic, d in _DECOMPRESSORS.items() if re.match(magic, head)), None)
        if decompress is None:
            yield stream
            return
        try:
            yield decompress(stream)
        except BrokenPipeError:  # from on_idle, which writes output
            raise
        except _READ_ERRORS as error:
            problem = f"cannot decompress {self.label}, which is truncated or corrupt: {error}"
            raise CommandError(Exit.DATA, problem) from None

    def read_lines(self, max_length: int = MAX_LINE_LENGTH) -> Rows:
        """Yield lines numbered from 1. Every kind of line end is read as \\n."""
        number = 0
        with self.open_binary() as stream:
            read_line = partial(io.TextIOWrapper(stream, self._encoding).readline, max_length + 1)
            try:
                for number, line in enumerate(iter(read_line, ""), 1):
                    if len(line) > max_length:
                        problem = f"it is longer than {max_length:,} characters"
                        raise self.create_error(number, problem)
                    yield number, line
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):
                    number += error.object.count(b"\n", 0, error.start)
                raise self.create_error(
                    number + 1,
                    f"this is not {self._encoding.removesuffix('-sig')} text: save the file as "
                    "UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16",
                ) from None

    def format_location(self, number: int) -> str:
        return f"{self.label}, {self.unit} {number}"

    def create_error(self, number: int, problem: object) -> CommandError:
        return CommandError(Exit.DATA, f"{self.format_location(number)}: {problem}")

    def _wait_readable(self, timeout: float) -> bool:
        return bool(select.select([self._file], [], [], max(timeout, 0))[0])


def abbreviate(value: object) -> str:
    """Return a repr of file content that is short and safe to print."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
