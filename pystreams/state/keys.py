"""Store keys. Equal keys have equal bytes, and are emitted as they were spelled."""

from collections.abc import Callable
from typing import Any

from pystreams.serdes.base import Serde
from pystreams.serdes.binding import bind_codec


class SpelledKey(bytes):
    """Canonical bytes that differ from `spelling`, the bytes that the serde writes."""

    spelling: bytes


def get_spelling(key: bytes) -> bytes:
    """Return the key's spelling, or b"" if that is its canonical form."""
    return key.spelling if type(key) is SpelledKey else b""


def restore_spelling(canonical: bytes, spelling: bytes) -> bytes:
    if not spelling:
        return canonical
    key = SpelledKey(canonical)
    key.spelling = spelling
    return key


def bind_canonicalizer(serde: Serde, topic: str) -> Callable[[bytes], bytes] | None:
    """Return a function from spelled bytes to a store key, or None if they are always equal."""
    canonicalize = bind_codec(serde, topic, is_key=True, target="store").canonicalize
    if canonicalize is None:
        return None

    def to_store_key(spelling: bytes) -> bytes:
        canonical = canonicalize(spelling)
        return spelling if canonical == spelling else restore_spelling(canonical, spelling)

    return to_store_key


def bind_key_encoder(serde: Serde, topic: str) -> Callable[[Any], bytes]:
    encode = bind_codec(serde, topic, is_key=True, target="store").encode
    to_store_key = bind_canonicalizer(serde, topic)
    return encode if to_store_key is None else lambda key: to_store_key(encode(key))
