"""Serdes as the runtime uses them."""

from typing import Any, NoReturn

from pystreams.errors import SerializationError, StreamsError
from pystreams.serdes.base import Codec, Serde, SerdeTarget, describe_encode_error, get_codec


def bind_codec(serde: Serde, topic: str, *, is_key: bool, target: SerdeTarget = "topic") -> Codec:
    """A codec whose encoder explains its failures."""
    codec = get_codec(serde, topic, is_key=is_key, target=target)
    unchecked = codec.encode

    def encode(value: Any) -> bytes:
        try:
            return unchecked(value)
        except Exception as error:
            raise_encode_error(error, serde, value, is_key=is_key)

    return codec._replace(encode=encode)


def raise_encode_error(error: Exception, serde: Serde, value: object, *, is_key: bool) -> NoReturn:
    """Raise an encoder's error so that it names the serde and the remedy."""
    if isinstance(error, StreamsError):
        raise error
    raise SerializationError(describe_encode_error(serde, value, is_key, error)) from error


def is_same_serde(one: Serde, other: Serde) -> bool:
    return one == other or (type(one) is type(other) and _get_settings(one) == _get_settings(other))


def _get_settings(serde: Serde) -> dict[str, Any]:
    attributes: dict[str, Any] = getattr(serde, "__dict__", {})
    # Bound methods and caches of built-in serdes are private, and follow from the rest.
    is_builtin = type(serde).__module__.startswith("pystreams.")
    settings = {
        name: value for name, value in attributes.items() if not (is_builtin and name[0] == "_")
    }
    if is_builtin and hasattr(serde, "_get_identity"):  # a registry serde's schema may be private
        settings["identity"] = serde._get_identity()
    return settings
