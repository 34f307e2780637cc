"""The destination of finished files."""

import os
from collections.abc import Mapping
from typing import IO, Any, Protocol
from urllib.parse import urlsplit
from urllib.request import url2pathname

from pystreams.errors import TopologyError
from pystreams.sinks.parquet.local import LocalFileSystem
from pystreams.sinks.parquet.options import Url


class FileSystem(Protocol):
    @property
    def url(self) -> str: ...

    def publish(self, path: str, content: IO[bytes], digest: str) -> bool:
        """Create the file atomically unless it exists. Return False if the existing file has
        another digest. Raises `UnavailableError` or `AccessError`."""


def create_file_system(url: Url, s3: Mapping[str, Any]) -> FileSystem:
    """Does no I/O. The URL is never repeated in an error: it might hold a password."""
    text = os.fspath(url) if isinstance(url, str | os.PathLike) else ""
    scheme, is_url, rest = text.partition("://")
    bucket, _, prefix = rest.partition("/")
    if scheme == "s3" and bucket and "@" not in rest.partition("?")[0] and "?" not in rest:
        from pystreams.sinks.parquet.s3 import S3FileSystem

        return S3FileSystem(bucket, prefix.strip("/"), s3)
    if not text or (is_url and (scheme != "file" or bucket not in ("", "localhost"))):
        raise TopologyError(
            "to_parquet takes a directory's path, file:///path or s3://bucket/prefix; "
            "give an endpoint and credentials in s3={...}"
        )
    if s3:
        raise TopologyError("the s3 option goes with an s3:// URL")
    return LocalFileSystem(url2pathname(urlsplit(text).path) if is_url else text)
