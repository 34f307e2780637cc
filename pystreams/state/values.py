"""Users' values as caches hold them: immutable, and already accepted by their serde."""

from collections.abc import Callable
from typing import Any

import msgspec

from pystreams.errors import AccessError, StateError, UnavailableError
from pystreams.serdes.base import Serde, get_codec
from pystreams.serdes.binding import is_same_serde, raise_encode_error
from pystreams.state.spec import DEFAULT_VALUE_SERDE

# A number that JSON gives back unchanged stays a number. Any other value is held as its bytes,
# since decoding is quicker than copying.
type StoredValue = bytes | int | float

MAX_NUMBER_BYTES = 24
_NUMBER_LIMIT = 2**63


def raise_as_state_error(
    decode: Callable[[bytes], Any], serde: Serde, topic: str
) -> Callable[[bytes], Any]:
    """Return a decoder whose failures no error policy blames on the current input record."""

    def decode_state(data: bytes) -> Any:
        try:
            return decode(data)
        except AccessError, MemoryError, StateError, UnavailableError:
            raise
        except Exception as error:
            raise StateError(
                f"{serde!r} cannot read an entry of changelog {topic!r} ({error}). Use the serde "
                "that wrote it, or for JSON values give serdes.Json a version= and migrate="
            ) from error

    return decode_state


class ValueCodec:
    """Its functions are closures, as every aggregate and join calls them. All pass None through."""

    def __init__(self, serde: Serde, topic: str) -> None:
        encode, decode = get_codec(serde, topic, is_key=False, target="store")[:2]
        number_types: tuple[type, ...] = (int, float)
        if not is_same_serde(serde, DEFAULT_VALUE_SERDE):  # that reads whatever it has written
            number_types, decode = (), raise_as_state_error(decode, serde, topic)

        def to_stored(value: Any) -> Any:
            if (type(value) in number_types and abs(value) < _NUMBER_LIMIT) or value is None:
                return value
            try:
                return encode(value)
            except Exception as error:
                raise_encode_error(error, serde, value, is_key=False)

        def from_stored(stored: StoredValue | None) -> Any:
            return decode(stored) if type(stored) is bytes else stored

        def to_bytes(stored: Any) -> Any:
            return stored if stored is None or type(stored) is bytes else encode(stored)

        self.encode, self.decode = encode, decode
        # For a stored value that is not bytes. It was checked when it was stored.
        self.encode_object: Callable[[Any], bytes] = msgspec.json.Encoder().encode
        self.to_stored: Callable[[Any], StoredValue | None] = to_stored
        self.from_stored: Callable[[StoredValue | None], Any] = from_stored
        self.to_bytes: Callable[[StoredValue | None], bytes | None] = to_bytes
