"""Versions of a JSON type in stores and repartition topics.

Version 1 is bare JSON. A later one is 0x00, which starts no JSON text, two bytes of version, and
the JSON.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from pystreams.errors import StateError
from pystreams.serdes.base import Codec

# From stored JSON, as dicts and lists, and its version, to JSON of the current version.
type Migrate = Callable[[Any, int], Any]

MAX_VERSION = 0xFFFF
_HEADER_SIZE = 3


def add_version(codec: Codec, version: int, migrate: Migrate) -> Codec:
    """Return a codec that writes `version`, and migrates older values as it reads them."""
    header, encode, decode = b"\x00" + version.to_bytes(2), codec.encode, codec.decode

    def decode_versioned(data: bytes) -> Any:
        if data.startswith(header):
            return decode(data[_HEADER_SIZE:])
        stored_version = 1
        if data.startswith(b"\x00"):
            stored_version, data = int.from_bytes(data[1:_HEADER_SIZE]), data[_HEADER_SIZE:]
        if stored_version > version:
            raise StateError(
                f"a stored value has version {stored_version}, but its serde {version}"
            )
        try:
            return decode(msgspec.json.encode(migrate(msgspec.json.decode(data), stored_version)))
        except Exception as error:
            raise StateError(
                f"cannot migrate a stored value from version {stored_version} to {version} "
                f"({type(error).__name__}: {error}): correct the serde's migrate function"
            ) from error

    return Codec(lambda value: header + encode(value), decode_versioned)
