"""Publishing files in a local directory."""

import errno
import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from pystreams.errors import AccessError, UnavailableError
from pystreams.sinks.parquet.file_builder import DIGEST_KEY

_TEMPORARY_DIRECTORY = ".incoming"  # readers ignore hidden directories
_PERMANENT_ERRNOS = (
    errno.EACCES,
    errno.EEXIST,
    errno.ENOTDIR,
    errno.EOPNOTSUPP,
    errno.EPERM,
    errno.EROFS,
)


class LocalFileSystem:
    def __init__(self, path: str) -> None:
        self.url = os.path.normpath(path)
        self._root = Path(os.path.abspath(path))

    def publish(self, path: str, content: IO[bytes], digest: str) -> bool:
        target, incoming = self._root / path, self._root / _TEMPORARY_DIRECTORY
        # A crash may leave a copy. Its name derives from `path`, so the next attempt removes it.
        stem = uuid.uuid5(uuid.NAMESPACE_URL, path).hex
        try:
            if not target.exists():
                for directory in (incoming, target.parent):
                    directory.mkdir(parents=True, exist_ok=True)
                _link_copy(content, incoming / f"{stem}.{uuid.uuid4().hex}", target)
            for directory in target.parents[: path.count("/") + 2]:
                _sync_directory(directory)
            for stale_copy in incoming.glob(f"{stem}.*"):
                stale_copy.unlink(missing_ok=True)
            return _read_digest(target) == digest
        except OSError as error:
            error_type = AccessError if error.errno in _PERMANENT_ERRNOS else UnavailableError
            raise error_type(
                f"cannot write {target} ({error}): the directory must be writable, have free space "
                "and allow hard links"
            ) from error


def _link_copy(content: IO[bytes], copy: Path, target: Path) -> None:
    try:
        with copy.open("xb") as out:
            shutil.copyfileobj(content, out)
            out.flush()
            os.fsync(out.fileno())
        with suppress(FileExistsError):  # unlike a rename, a link replaces nothing
            os.link(copy, target)
    finally:
        copy.unlink(missing_ok=True)


def _sync_directory(directory: Path) -> None:
    with suppress(PermissionError):  # the root's parent may not be readable
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _read_digest(file: Path) -> str | None:
    with suppress(pa.ArrowInvalid), file.open("rb") as source:
        metadata: dict[bytes, bytes] = pq.read_metadata(source).metadata or {}
        return metadata.get(DIGEST_KEY.encode(), b"").decode()
    return None
