"""The Avro serde: which schema each value is written and read with."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from os import PathLike
from types import UnionType
from typing import Any, Unpack

from pystreams.errors import ConfigError, SerializationError
from pystreams.serdes.avro import keys
from pystreams.serdes.avro.classes import SCALARS
from pystreams.serdes.avro.coercion import Strictness, is_record
from pystreams.serdes.avro.compatibility import find_incompatibility
from pystreams.serdes.avro.errors import (
    IncompatibleSchemaError,
    SchemaMismatchError,
    make_write_error,
)
from pystreams.serdes.avro.key_codecs import make_repartition_key_codec, make_store_key_codec
from pystreams.serdes.avro.loading import load_registered_schema, load_schema, validate_schema
from pystreams.serdes.avro.reader import (
    BatchDecoder,
    Decoder,
    compile_batch_decoder,
    compile_decoder,
)
from pystreams.serdes.avro.schema import NAMED, AvroSchema, parse_schema
from pystreams.serdes.avro.unions import choose_record
from pystreams.serdes.avro.values import get_attached_schema, untag_scalar
from pystreams.serdes.avro.writer import Encoder, compile_encoder
from pystreams.serdes.base import Codec, SerdeTarget, UnknownKeySchemaError
from pystreams.serdes.registry.base import Reference, Registry, Schema, UnknownSchemaError
from pystreams.serdes.registry.framing import encode_prefix, get_prefix, parse_schema_id
from pystreams.serdes.registry.serde import LazyDict, Options, RegistrySerde, WriterSchema
from pystreams.serdes.sources import load_json

_SCALAR_SCHEMAS = {python: parse_schema(source) for python, source in SCALARS.items()}

type SchemaSource = str | PathLike[str] | Mapping[str, Any] | Sequence[Any] | UnionType | None


class Avro[T = Any](RegistrySerde[T]):
    """Avro in Confluent's wire format. The registry is not contacted until a record needs it.

    Args:
        schema: JSON (parsed or as text), the path of an .avsc or .avdl file, a dataclass or a union
            of dataclasses. With None, values are read with their writer's schema, and remember it.
        registry: A URL, a `RegistryClient` or an `InMemoryRegistry`.
        name: Selects one of several types in `schema`.
        references: The registered schemas that `schema` refers to.
        **options: `subject` is `"topic"` (the default), `"record"`, `"topic_record"` or a function
            of the topic, `is_key` and the record's full name. With `auto_register=False`, the
            schema is only looked up. `use_latest=True` writes with the subject's latest version,
            fetched again after `refresh` (5 minutes). `schema_id` writes with that schema.

    Raises:
        ConfigError: If the schema is invalid, or the options conflict.

    Examples:
        >>> schema = {"type": "record", "name": "Order", "fields": [{"name": "n", "type": "int"}]}
        >>> avro = serdes.Avro(schema, registry=serdes.InMemoryRegistry())
        >>> avro.serialize({"n": 3}, "orders").hex(" ")
        '00 00 00 00 01 06'
    """

    format = "avro"

    def __init__(
        self,
        schema: type[T] | SchemaSource = None,
        *,
        registry: str | Registry,
        name: str | None = None,
        references: Iterable[Reference] = (),
        **options: Unpack[Options],
    ) -> None:
        super().__init__(registry, **options)
        self._with_references: Schema | None = None
        self._label = ""
        if references := tuple(Reference(*each) for each in references):
            source = load_json(schema)
            if name or not isinstance(source, dict | list):
                raise ConfigError("references= goes with a schema in JSON, and without name=")
            self._with_references = Schema(json.dumps(source), "AVRO", references)
            self._label = "..."
        else:
            self.schema = None if schema is None else load_schema(schema, name)
            self._label = "" if self.schema is None else repr(self.schema)
        self._parsed_schemas = LazyDict(self._parse_registered)
        self._prefixes: dict[AvroSchema, bytes] = {}  # of the schemas that records came with
        # Those of them that later keys and values may need, as these do not carry a schema.
        self._key_schemas: dict[AvroSchema, None] = {}
        self._scalar_schemas: dict[AvroSchema, None] = {}

    @cached_property
    def schema(self) -> AvroSchema | None:
        """The serde's own schema. If it has references, the first use fetches them."""
        assert self._with_references is not None
        return validate_schema(load_registered_schema(self._with_references, self.registry))

    @property
    def key_shape(self) -> str | None:
        if self._with_references or self.schema is None:
            return None
        return keys.describe_key_shape(self.schema)

    def schema_of(self, value: Any) -> AvroSchema:
        """Return the schema that describes a value: the serde's, or else the one it was written
        with.

        Of a union, it returns the value's record. The result is the same object for the same schema
        id, and its `json` is self-contained.

        Args:
            value: A decoded value.

        Raises:
            SerializationError: If the value has no schema, or fits no record of the union.
        """
        schema = self.schema or self._infer_schema(value)
        if schema.type != "union" or not is_record(value):
            return schema
        try:
            return choose_record(schema, value)
        except SchemaMismatchError as error:
            raise make_write_error(schema, error) from None

    def __repr__(self) -> str:
        return f"Avro({self._label})"

    def _get_identity(self) -> object:
        if self._with_references or self.schema is None:
            return self._with_references
        return self.schema.text, [each.python for each in self.schema.walk()]

    # Users' topics.

    def _make_topic_codec(self, topic: str, is_key: bool) -> Codec:
        writers = LazyDict(partial(self._make_writer, topic, is_key))
        by_record = self._strategy != "topic"
        inferred_writers: list[tuple[WriterSchema, Encoder]] = []
        encoder: Encoder

        def choose_and_encode(value: Any) -> bytes:
            nonlocal encoder
            schema = self.schema or get_attached_schema(value)
            if schema is None:
                return self._encode_schemaless(topic, is_key, value, inferred_writers)
            if by_record:
                schema = self.schema_of(value)
            target, encode_value = writers[schema]
            if target.expires is None:
                if schema is self.schema and not (by_record and schema.type == "union"):
                    encoder = encode_value  # every value is written with this schema
            elif target.is_stale():
                _, encode_value = writers[schema] = self._make_writer(topic, is_key, schema)
            return encode_value(value)

        encoder = choose_and_encode

        def get_subject() -> str | None:
            name = self.schema.name if self.schema and self.schema.type in NAMED else None
            return self._get_reader_subject(topic, is_key, name)

        decode, decode_many = self._make_decoders(is_key, get_subject)
        return Codec(lambda value: encoder(value), decode, decode_many=decode_many)

    def _make_writer(
        self, topic: str, is_key: bool, schema: AvroSchema
    ) -> tuple[WriterSchema, Encoder]:
        subject = self._get_subject(topic, is_key, schema.name if schema.type in NAMED else None)
        is_declared = self._with_references is not None and schema is self.schema
        local = (is_declared and self._with_references) or Schema(schema.text)
        target = self._resolve_writer_schema(subject, local)
        if target.schema is not local:
            chosen = load_registered_schema(target.schema, self.registry)
            if not self._follows_producers and (reason := find_incompatibility(schema, chosen)):
                raise ConfigError(
                    f"the schema chosen for subject {subject!r} cannot read {schema!r} ({reason}); "
                    "bring the application's schema up to date"
                )
            schema = chosen
        strictness = Strictness.KEY if self._follows_producers else Strictness.LOSSLESS
        return target, compile_encoder(schema, strictness, target.prefix)

    def _encode_schemaless(
        self,
        topic: str,
        is_key: bool,
        value: Any,
        inferred_writers: list[tuple[WriterSchema, Encoder]],
    ) -> bytes:
        """Neither the serde nor the value has a schema, so find one that the value matches."""
        inferred_writers[:] = [writer for writer in inferred_writers if not writer[0].is_stale()]
        for _, encode in inferred_writers:
            with suppress(SerializationError):
                return encode(value)
        first_error = None
        for schema, target in self._find_candidate_schemas(topic, is_key, value):
            strictness = Strictness.KEY if is_key else Strictness.LOSSLESS
            if schema in self._scalar_schemas and not is_key:  # a guess must not round anything
                strictness = Strictness.EXACT
            try:
                compile_encoder(schema, strictness)(value)
            except SerializationError as error:
                first_error = first_error or error
                continue
            target = target or self._make_writer(topic, is_key, schema)[0]
            schema = load_registered_schema(target.schema, self.registry)
            encode = compile_encoder(schema, strictness, target.prefix)
            data = encode(value)
            inferred_writers.append((target, encode))
            return data
        if first_error is None and self._follows_producers:
            raise UnknownKeySchemaError(f"topic {topic!r}")
        raise first_error or _make_no_schema_error(value)

    def _find_candidate_schemas(
        self, topic: str, is_key: bool, value: Any
    ) -> Iterator[tuple[AvroSchema, WriterSchema | None]]:
        if self._strategy not in ("record", "topic_record"):
            target = self._fetch_selected_schema(self._get_subject(topic, is_key, None))
            if target and target.schema.type == "AVRO":
                yield load_registered_schema(target.schema, self.registry), target
        is_scalar = not is_record(value) and not isinstance(value, list | tuple)
        for schema in list(self._key_schemas if is_key else self._scalar_schemas):
            if is_key or is_scalar:
                yield schema, None
        if scalar_schema := _SCALAR_SCHEMAS.get(type(untag_scalar(value))):
            yield scalar_schema, None

    def _make_decoders(
        self, is_key: bool, get_subject: Callable[[], str | None]
    ) -> tuple[Decoder, Callable[[list[bytes]], list[Any]]]:
        """Return `decode` and `decode_many`."""
        decoders: dict[bytes, Decoder] = {}

        def fetch_writer_schema(prefix: bytes) -> AvroSchema:
            registered = self._fetch_registered(prefix, get_subject(), "AVRO")
            return self._load_writer_schema(registered, prefix, is_key)

        writers = LazyDict(fetch_writer_schema)
        batch_decoders: LazyDict[bytes, BatchDecoder] = LazyDict(
            lambda prefix: compile_batch_decoder(writers[prefix], self.schema, prefix)
        )

        def get_decoder(data: bytes) -> Decoder:
            if (prefix := get_prefix(data)) not in decoders:
                decoders[prefix] = compile_decoder(writers[prefix], self.schema, len(prefix))
            return decoders[prefix]

        def decode(data: bytes) -> Any:
            # Most prefixes have five bytes, and those are found without a call.
            return (decoders.get(data[:5]) or get_decoder(data))(data)

        def decode_many(batch: list[bytes]) -> list[Any]:
            return batch_decoders[get_prefix(batch[0])](batch, decode) if batch else []

        return decode, decode_many

    def _load_writer_schema(self, registered: Schema, prefix: bytes, is_key: bool) -> AvroSchema:
        self.registry.referenced(registered)  # a failure here is not the record's fault
        try:
            writer = self._parsed_schemas[registered]
        except ConfigError as error:
            schema_id = parse_schema_id(prefix)
            raise SerializationError(f"cannot use schema {schema_id}: {error}") from error
        self._prefixes.setdefault(writer, prefix)
        if self.schema is None and is_key:
            self._key_schemas[writer] = None
        elif self.schema is None and writer.type not in ("record", "array", "map"):
            self._scalar_schemas[writer] = None
        return writer

    def _parse_registered(self, registered: Schema) -> AvroSchema:
        return load_registered_schema(registered, self.registry)

    # Stores and repartition topics.

    def _make_internal_codec(self, topic: str, is_key: bool, target: SerdeTarget) -> Codec:
        framed = self._make_framed_codec(topic, is_key, target)
        if not is_key:
            return framed
        stored = make_store_key_codec(lambda: self.schema, self._key_schemas)
        if target == "store":
            return stored
        return make_repartition_key_codec(lambda: self.schema, framed, stored)

    def _find_reusable_prefix(self, schema: AvroSchema) -> bytes | None:
        """Internal data is read without a subject, so its ids must be of the default context."""
        if prefix := self._prefixes.get(schema):
            with suppress(UnknownSchemaError):
                if (
                    self._parsed_schemas.get(self.registry.schema(parse_schema_id(prefix)))
                    is schema
                ):
                    return prefix
        return None

    def _make_framed_codec(self, topic: str, is_key: bool, target: SerdeTarget) -> Codec:
        def make_encoder(schema: AvroSchema) -> Encoder:
            prefix = self._find_reusable_prefix(schema)
            if prefix is None:
                # A subject for each schema: no level forbids it, and no topic's is named so.
                digest = hashlib.sha256(schema.text.encode()).hexdigest()[:12]
                entry = f"{topic}-{target}.{digest}", Schema(schema.text)
                found = self.registry.lookup(*entry)  # which needs no right to write
                prefix = encode_prefix(found.id if found else self.registry.register(*entry))
            return compile_encoder(schema, Strictness.EXACT, prefix)

        encoders = LazyDict(make_encoder)
        decode_framed, _ = self._make_decoders(is_key, lambda: None)

        def decode(data: bytes) -> Any:
            try:
                return decode_framed(data)
            except UnknownSchemaError as error:
                raise ConfigError(
                    f"{error}, which the application's own data in {topic!r} was written with; "
                    "use the registry that it ran with before"
                ) from error
            except IncompatibleSchemaError as error:
                raise ConfigError(
                    f"the application's schema cannot read its own earlier data in {topic!r} "
                    f"({error}); give new fields defaults and renamed ones aliases"
                ) from error

        def encode(value: Any) -> bytes:
            return encoders[self.schema or self._infer_schema(value)](value)

        return Codec(encode, decode)

    def _infer_schema(self, value: Any) -> AvroSchema:
        """A Decimal or a tagged scalar has no default schema that preserves it."""
        if get_attached_schema(value) is None and type(value) not in _SCALAR_SCHEMAS:
            for schema in list(self._scalar_schemas):
                with suppress(SerializationError):
                    compile_encoder(schema, Strictness.EXACT)(value)
                    return schema
        return _get_value_schema(value)


def _get_value_schema(value: Any) -> AvroSchema:
    schema = get_attached_schema(value) or _SCALAR_SCHEMAS.get(type(untag_scalar(value)))
    if schema is None:
        raise _make_no_schema_error(value)
    return schema


def _make_no_schema_error(value: object) -> SerializationError:
    return SerializationError(
        f"Avro() has no schema, and this {type(value).__name__} did not come with one; "
        "pass serdes.Avro(schema, ...) to the operator that makes it"
    )
