"""Codecs for Avro keys in stores and repartition topics, where schema ids must not matter."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from pystreams.errors import ConfigError, SerializationError
from pystreams.serdes.avro.coercion import Strictness
from pystreams.serdes.avro.keys import MARKER, canonicalize_key, pack_key, unpack_key
from pystreams.serdes.avro.reader import Decoder, compile_decoder
from pystreams.serdes.avro.schema import AvroSchema
from pystreams.serdes.avro.values import get_attached_schema
from pystreams.serdes.avro.writer import compile_encoder
from pystreams.serdes.base import Codec
from pystreams.serdes.registry.serde import LazyDict

# A function, because a schema with references is not fetched until a record needs it.
SchemaGetter = Callable[[], AvroSchema | None]


def make_store_key_codec(get_schema: SchemaGetter, input_schemas: Iterable[AvroSchema]) -> Codec:
    """Without a schema, a decoded key gets the first of `input_schemas` that it matches."""
    to_builtins = _cache_converters(lambda schema: compile_decoder(schema, schema, typed=False))
    to_typed = _cache_converters(lambda schema: compile_decoder(schema, schema))
    to_as_written = _cache_converters(lambda schema: compile_decoder(schema, None))

    def encode(key: Any) -> bytes:
        if (schema := get_schema()) is None:
            return pack_key(key, get_attached_schema(key))
        return pack_key(to_builtins[schema](key), schema)

    def decode(data: bytes) -> Any:
        key = unpack_key(data)
        if (schema := get_schema()) is not None:
            try:
                return to_typed[schema](key)
            except SerializationError as error:
                raise ConfigError(
                    f"a stored key no longer fits the application's key schema ({error}); "
                    "a key may only gain optional fields whose default is null"
                ) from error
        for schema in list(input_schemas):
            with suppress(SerializationError):
                restored = to_as_written[schema](key)
                if canonicalize_key(encode(restored)) == canonicalize_key(data):
                    return restored
        return key

    return Codec(encode, decode, canonicalize=canonicalize_key)


def make_repartition_key_codec(get_schema: SchemaGetter, framed: Codec, stored: Codec) -> Codec:
    """A key that carries its schema keeps the id, as the next task may not have seen the schema."""

    def encode(key: Any) -> bytes:
        keeps_schema = get_schema() is None and get_attached_schema(key) is not None
        return (framed if keeps_schema else stored).encode(key)

    def decode(data: bytes) -> Any:
        return (stored if data[:1] == MARKER else framed).decode(data)

    def get_partition_key(data: bytes) -> bytes:
        return data if data[:1] == MARKER else stored.encode(framed.decode(data))

    def canonicalize(data: bytes) -> bytes:
        return canonicalize_key(get_partition_key(data))

    return Codec(encode, decode, get_partition_key=get_partition_key, canonicalize=canonicalize)


def _cache_converters(
    make_decoder: Callable[[AvroSchema], Decoder],
) -> LazyDict[AvroSchema, Callable[[Any], Any]]:
    """A converter validates a key against a schema, and returns it as the decoder would."""

    def make_converter(schema: AvroSchema) -> Callable[[Any], Any]:
        encode, decode = compile_encoder(schema, Strictness.KEY), make_decoder(schema)
        return lambda key: decode(encode(key))

    return LazyDict(make_converter)
