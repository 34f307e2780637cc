"""JSON that is checked against a JSON Schema, in Confluent's wire format."""

import builtins
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal, InvalidOperation, localcontext
from typing import Any, Unpack

import msgspec

from pystreams.errors import ConfigError, SerializationError
from pystreams.lazy import import_extra
from pystreams.serdes.base import Codec, SerdeTarget, StateType
from pystreams.serdes.json import Json, OtherType
from pystreams.serdes.json_evolution import derive_json_schema
from pystreams.serdes.json_versions import Migrate, add_version
from pystreams.serdes.registry.base import Reference, Registry, Schema, UnknownSchemaError
from pystreams.serdes.registry.framing import get_prefix
from pystreams.serdes.registry.serde import LazyDict, Options, RegistrySerde
from pystreams.serdes.sources import load_json

_MAX_DIGITS = 1000


class JsonSchema[T = Any](RegistrySerde[T]):
    """JSON in Confluent's wire format, validated against a JSON Schema when read and written.

    Args:
        schema: JSON (parsed or as text), or the path of a .json file. By default it is derived from
            `type`.
        registry: A URL, a `RegistryClient` or an `InMemoryRegistry`.
        type: The type to decode into, as for `Json`.
        version: The version of stored values, as for `Json`.
        migrate: Converts stored values of an earlier version, as for `Json`.
        references: The registered schemas that `schema` refers to.
        **options: `subject`, `auto_register`, `use_latest`, `refresh`, `schema_id`: see `Avro`.

    Raises:
        ConfigError: If the `json-schema` extra is missing, the schema is invalid, or neither
            `schema` nor `type` is given.
    """

    format = "json-schema"

    def __init__(
        self,
        schema: Any = None,
        *,
        registry: str | Registry,
        type: builtins.type[T] | OtherType = None,
        version: int = 1,
        migrate: Migrate | None = None,
        references: Iterable[Reference] = (),
        **options: Unpack[Options],
    ) -> None:
        import_extra("jsonschema", "json-schema")
        super().__init__(registry, **options)
        if schema is None and type is None:
            raise ConfigError("JsonSchema needs a schema, or a type= to derive one from")
        self._json: Json[Any] = Json(type)
        self._versioned: Json[Any] = Json(type, version=version, migrate=migrate)
        source = derive_json_schema(type) if schema is None else load_json(schema)
        _get_validator_class(source)
        self._title: str | None = source.get("title", getattr(type, "__name__", None))
        references = tuple(Reference(*each) for each in references)
        self._local = Schema(json.dumps(source), "JSON", references)
        self._validators = LazyDict(self._make_validator)

    def __repr__(self) -> str:
        return f"JsonSchema({self._title or '...'})"

    @property
    def state_type(self) -> StateType:
        return self._versioned.state_type

    def _get_identity(self) -> object:
        return self._local, self._json.type, self._versioned.version

    def _make_topic_codec(self, topic: str, is_key: bool) -> Codec:
        plain = self._json.codec(topic, is_key=is_key, target="topic")
        subject = self._get_subject(topic, is_key, self._title)
        get_writer_schema = self._cache_writer_schema(subject, lambda: self._local)

        def encode(value: Any) -> bytes:
            target = get_writer_schema()
            return target.prefix + self._validators[target.schema](plain.encode(value))

        def check_prefix(prefix: bytes) -> int:
            # The local schema validates the record, so an id from another registry is harmless.
            with suppress(UnknownSchemaError):
                self._fetch_registered(prefix, subject, "JSON")
            return len(prefix)

        prefix_lengths = LazyDict(check_prefix)

        def decode(data: bytes) -> Any:
            body = data[prefix_lengths[get_prefix(data)] :]
            return plain.decode(self._validators[self._local](body))

        return Codec(encode, decode)

    def _make_internal_codec(self, topic: str, is_key: bool, target: SerdeTarget) -> Codec:
        """JSON needs no schema to be read, so it is kept bare."""
        exact = self._json.codec(topic, is_key=is_key, target=target)

        def encode(value: Any) -> bytes:
            data = self._validators[self._local](exact.encode(value))
            return _sort_fields(data) if is_key and target == "store" else data

        codec = Codec(
            encode, exact.decode, get_partition_key=_sort_fields, canonicalize=exact.canonicalize
        )
        if self._versioned.migrate and not is_key:
            return add_version(codec, self._versioned.version, self._versioned.migrate)
        return codec

    def _make_validator(self, schema: Schema) -> Callable[[bytes], bytes]:
        import referencing.exceptions
        import referencing.jsonschema
        from jsonschema.exceptions import best_match

        source = _parse_exactly(schema.text)
        # Given a registry of its own, the validator fetches no $ref from the network.
        resources = referencing.jsonschema.EMPTY_REGISTRY.with_contents(
            (
                (name, _parse_exactly(each.text))
                for name, each in self.registry.referenced(schema).items()
            ),
            default_specification=referencing.jsonschema.DRAFT7,
        )
        validator = _get_validator_class(source)(source, registry=resources)

        def validate(data: bytes) -> bytes:
            try:
                with localcontext(prec=_MAX_DIGITS):
                    error = best_match(validator.iter_errors(_decode_exactly(data)))
            except InvalidOperation:
                raise SerializationError(
                    f"{self!r} cannot validate a number of more than {_MAX_DIGITS} digits"
                ) from None
            except referencing.exceptions.Unresolvable as unknown:
                raise ConfigError(
                    f"the JSON Schema refers to {unknown.ref!r}; name it in references="
                ) from None
            if error is not None:
                raise SerializationError(
                    f"{error.json_path} does not fit {self!r}: {error.message:.200}"
                )
            return data

        return validate


class _Number(Decimal):
    """Numbers are validated as written: as floats, 19.99 is not a multiple of 0.01."""

    __repr__ = Decimal.__str__


def _parse_number(text: str) -> int | Decimal:
    number = _Number(text)
    is_integer = number.adjusted() < _MAX_DIGITS and number == number.to_integral_value()
    return int(number) if is_integer else number


_decode_exactly = msgspec.json.Decoder(float_hook=_parse_number).decode


def _parse_exactly(schema_text: str) -> Any:
    try:
        return json.loads(schema_text, parse_float=_parse_number)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"the JSON Schema is not JSON: {error}") from error


def _sort_fields(key: bytes) -> bytes:
    """Producers may order a key's fields differently."""
    return msgspec.json.encode(msgspec.json.decode(key), order="sorted")


def _get_validator_class(source: Any) -> Any:
    from jsonschema import SchemaError, validators

    if not isinstance(source, dict):
        raise ConfigError("a JSON Schema must be an object")
    # Where no $schema names a draft, $defs shows a newer one than the registry assumes.
    is_new = "$defs" in source or "prefixItems" in source
    default = validators.Draft202012Validator if is_new else validators.Draft7Validator
    found = validators.validator_for(source, default=default)
    try:
        found.check_schema(source)
    except SchemaError as error:
        raise ConfigError(f"invalid JSON Schema at {error.json_path}: {error.message}") from None
    return found
