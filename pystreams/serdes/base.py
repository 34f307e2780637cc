"""The serde protocol, and codecs: a serde bound to one topic and target."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol, cast, runtime_checkable

import msgspec

from pystreams.errors import SerializationError, StreamsError, UnavailableError
from pystreams.record import Headers

# Where the bytes go: a user's topic, a repartition topic, or a store and its changelog. The last
# two must give back what was put in, and in a store equal keys must always get equal bytes.
SerdeTarget = Literal["topic", "repartition", "store"]


class SinkSerde[T](Protocol):
    """A serde of which only `serialize` is called, so it may be one for a supertype of T."""

    def serialize(self, value: T | None, topic: str, *, is_key: bool = False) -> bytes | None: ...

    def deserialize(self, data: bytes | None, topic: str, *, is_key: bool = False) -> object: ...


@runtime_checkable
class Serde[T = Any](Protocol):
    """The protocol that a serde of your own implements. None is Kafka's null in both directions.

    Examples:
        >>> class Csv:
        ...     def serialize(self, value, topic, *, is_key=False):
        ...         return None if value is None else ",".join(value).encode()
        ...     def deserialize(self, data, topic, *, is_key=False):
        ...         return None if data is None else data.decode().split(",")
        >>> builder.stream("in", value_serde=Csv()).print("out")
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("in").pipe("a", ["tea", "jam"])
        [out]: a, ['tea', 'jam']
    """

    def serialize(self, value: T | None, topic: str, *, is_key: bool = False) -> bytes | None:
        """Encode a key or value. The result must be bytes for everything but None.

        Args:
            value: The key or value.
            topic: The topic's name. For a store, it is that of the changelog.
            is_key: Whether it is a record's key.
        """

    def deserialize(self, data: bytes | None, topic: str, *, is_key: bool = False) -> T | None:
        """Decode a key or value.

        Args:
            data: The bytes.
            topic: The topic's name. For a store, it is that of the changelog.
            is_key: Whether it is a record's key.
        """


class UnknownKeySchemaError(UnavailableError):
    """A topic's producers have not registered its key schema, so its keys' bytes are unknown."""

    def __init__(self, where: str) -> None:
        super().__init__(
            f"no key schema is registered for {where}, so the records that are joined to it "
            "cannot be partitioned yet; start its producers, or register their key schema"
        )


class Codec(NamedTuple):
    """Callers deal with nulls: neither function is ever given None."""

    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any]
    # For formats that may keep part of their framing in headers: moves it into the bytes.
    merge_headers: Callable[[bytes, Headers], tuple[bytes, Headers]] | None = None
    # The part of an encoded key that decides its partition, if not all of it.
    get_partition_key: Callable[[bytes], bytes] | None = None
    # Encodes a key as the topic's producers do, if `encode` might use a schema id of its own.
    # It registers nothing, and raises UnknownKeySchemaError instead.
    encode_as_producers: Callable[[Any], bytes] | None = None
    # Maps an encoded key to bytes that are equal exactly when the keys are. It is idempotent, and
    # `decode` and `get_partition_key` accept its result. None if each key has only one encoding.
    canonicalize: Callable[[bytes], bytes] | None = None
    # Equals `[decode(data) for data in batch]`, where that can be done faster.
    decode_many: Callable[[list[bytes]], list[Any]] | None = None


class StateType(msgspec.Struct):
    """What the manifest records of a `Json` serde."""

    version: int  # above 1, stored values differ from those in users' topics
    schema: dict[str, Any] | None  # None if the type has no JSON Schema


class BuiltinSerde[T = Any](ABC):
    """A serde defined by its codec."""

    @property
    @abstractmethod
    def format(self) -> str:
        """Names the byte layout. Serdes of one format can read each other's stores and keys."""

    @property
    def key_shape(self) -> str | None:
        """For keys with a schema: what two serdes must share if any keys are to be equal."""
        return None

    @property
    def state_type(self) -> StateType | None:
        """For values that are stored without their schema: the type that they were written as."""
        return None

    @abstractmethod
    def codec(self, topic: str, *, is_key: bool, target: SerdeTarget) -> Codec: ...

    def serialize(self, value: T | None, topic: str, *, is_key: bool = False) -> bytes | None:
        """Return the bytes of a key or value, or None for None.

        Args:
            value: The key or value.
            topic: The topic's name.
            is_key: Whether it is a record's key.

        Raises:
            SerializationError: If `value` does not fit the serde.
        """
        if value is None:
            return None
        try:
            return self.codec(topic, is_key=is_key, target="topic").encode(value)
        except StreamsError:
            raise
        except Exception as error:
            raise SerializationError(describe_encode_error(self, value, is_key, error)) from error

    def deserialize(self, data: bytes | None, topic: str, *, is_key: bool = False) -> T | None:
        """Return the key or value that `data` encodes, or None for None.

        Args:
            data: The bytes.
            topic: The topic's name.
            is_key: Whether it is a record's key.

        Raises:
            SerializationError: If `data` does not decode.
        """
        if data is None:
            return None
        try:
            return cast(T, self.codec(topic, is_key=is_key, target="topic").decode(data))
        except StreamsError:
            raise
        except Exception as error:
            raise SerializationError(f"{self!r} cannot decode these bytes: {error}") from error

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def get_codec(serde: Serde, topic: str, *, is_key: bool, target: SerdeTarget = "topic") -> Codec:
    if isinstance(serde, BuiltinSerde) and not _overrides_methods(serde):
        return serde.codec(topic, is_key=is_key, target=target)

    def encode(value: Any) -> bytes:
        data = serde.serialize(value, topic, is_key=is_key)
        if not isinstance(data, bytes):
            raise SerializationError(
                f"{type(serde).__name__}.serialize returned {type(data).__name__}; "
                "it must return bytes for every value but None"
            )
        return data

    return Codec(encode, partial(_deserialize, serde, topic, is_key))


def get_format(serde: Serde) -> str | None:
    """The byte layout's name, or None for a serde of the user's own."""
    if isinstance(serde, BuiltinSerde) and not _overrides_methods(serde):
        return serde.format
    return None


def get_key_shape(serde: Serde) -> str | None:
    """Where two are known and differ, a join finds nothing and an upgrade orphans its state."""
    return serde.key_shape if isinstance(serde, BuiltinSerde) else None


def get_state_type(serde: Serde) -> StateType | None:
    return serde.state_type if isinstance(serde, BuiltinSerde) and get_format(serde) else None


def has_schema_ids(serde: Serde) -> bool:
    return get_codec(serde, "", is_key=True).encode_as_producers is not None


def has_several_encodings(serde: Serde) -> bool:
    """Return True if equal keys may have different bytes in a user's topic."""
    return get_codec(serde, "", is_key=True).canonicalize is not None


def describe_encode_error(serde: Serde, value: object, is_key: bool, error: Exception) -> str:
    part = "key" if is_key else "value"
    return (
        f"{serde!r} cannot encode a {part} of type {type(value).__name__} ({error}); "
        f"pass a fitting {part}_serde= to the operator that makes the {part}"
    )


def _deserialize(serde: Serde, topic: str, is_key: bool, data: bytes) -> Any:
    return serde.deserialize(data, topic, is_key=is_key)


def _overrides_methods(serde: BuiltinSerde) -> bool:
    kind = type(serde)
    return (kind.serialize, kind.deserialize) != (BuiltinSerde.serialize, BuiltinSerde.deserialize)
