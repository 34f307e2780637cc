"""What Avro, JSON Schema and Protobuf share: choosing the subject and the schema to write with."""

import copy
import time
from abc import abstractmethod
from collections.abc import Callable, Hashable
from datetime import timedelta
from typing import Any, Literal, NamedTuple, TypedDict

from pystreams.errors import ConfigError, SerializationError
from pystreams.serdes.base import BuiltinSerde, Codec, SerdeTarget, UnknownKeySchemaError
from pystreams.serdes.registry.base import Registry, Schema, UnknownSchemaError, reject_rules
from pystreams.serdes.registry.client import RegistryClient
from pystreams.serdes.registry.framing import (
    CANONICAL_PREFIX,
    encode_prefix,
    make_header_merger,
    parse_schema_id,
)

# A function gets the topic, whether it is for a key, and the record type's full name.
SubjectStrategy = (
    Literal["topic", "record", "topic_record"] | Callable[[str, bool, str | None], str]
)


class Options(TypedDict, total=False):
    subject: SubjectStrategy
    auto_register: bool
    use_latest: bool
    refresh: timedelta
    schema_id: int


class WriterSchema(NamedTuple):
    """The registered schema that values are written under."""

    prefix: bytes
    schema: Schema
    expires: float | None = None

    def is_stale(self) -> bool:
        return self.expires is not None and time.monotonic() >= self.expires


class LazyDict[K: Hashable, V](dict[K, V]):
    """Creates each entry on first use. Racing threads may create it twice, which is harmless."""

    def __init__(self, factory: Callable[[K], V]) -> None:
        self._factory = factory

    def __missing__(self, key: K) -> V:
        return self.setdefault(key, self._factory(key))


class RegistrySerde[T = Any](BuiltinSerde[T]):
    """A serde whose bytes in users' topics start with a schema id."""

    def __init__(
        self,
        registry: str | Registry,
        *,
        subject: SubjectStrategy = "topic",
        auto_register: bool | None = None,
        use_latest: bool = False,
        refresh: timedelta = timedelta(minutes=5),
        schema_id: int | None = None,
    ) -> None:
        if not isinstance(registry, str | Registry):
            raise ConfigError("registry= takes a URL, a RegistryClient or an InMemoryRegistry()")
        if not callable(subject) and subject not in ("topic", "record", "topic_record"):
            raise ConfigError('subject= takes "topic", "record", "topic_record" or a function')
        if bool(auto_register) + use_latest + (schema_id is not None) > 1:
            raise ConfigError("choose one of auto_register=True, use_latest=True and schema_id=")
        self.registry = RegistryClient(registry) if isinstance(registry, str) else registry
        self._registry_as_given = registry
        self._strategy = subject
        self._auto_register = auto_register is not False and not use_latest and schema_id is None
        self._use_latest = use_latest
        self._refresh = refresh.total_seconds()
        self._schema_id = schema_id
        self._follows_producers = False
        self._codecs: LazyDict[tuple[str, bool, SerdeTarget], Codec] = LazyDict(
            lambda arguments: self._make_codec(*arguments)
        )

    def codec(self, topic: str, *, is_key: bool, target: SerdeTarget) -> Codec:
        return self._codecs[topic, is_key, target]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._get_settings() == other._get_settings()

    def __hash__(self) -> int:
        return hash(type(self))

    def _get_settings(self) -> tuple[object, ...]:
        choice = self._auto_register, self._use_latest, self._schema_id
        return self._get_identity(), self._registry_as_given, self._strategy, choice

    @abstractmethod
    def _get_identity(self) -> object:
        """Equal for two serdes whose schemas, and the classes they read into, are the same."""

    @abstractmethod
    def _make_topic_codec(self, topic: str, is_key: bool) -> Codec: ...

    @abstractmethod
    def _make_internal_codec(self, topic: str, is_key: bool, target: SerdeTarget) -> Codec: ...

    def _make_codec(self, topic: str, is_key: bool, target: SerdeTarget) -> Codec:
        if target != "topic":
            codec = self._make_internal_codec(topic, is_key, target)
            # Having get_partition_key marks the bytes as different from those of a user's topic.
            return codec._replace(get_partition_key=codec.get_partition_key or bytes)
        producer_serde = copy.copy(self)
        producer_serde._follows_producers = True
        codec = self._make_topic_codec(topic, is_key)._replace(
            merge_headers=make_header_merger(is_key),
            encode_as_producers=producer_serde._make_topic_codec(topic, is_key).encode,
        )
        return _add_canonical_form(codec, self._codecs[topic, True, "store"]) if is_key else codec

    def _get_subject(self, topic: str, is_key: bool, name: str | None) -> str:
        if callable(self._strategy):
            return self._strategy(topic, is_key, name)
        if self._strategy == "topic":
            return f"{topic}-{'key' if is_key else 'value'}"
        if name is None:
            raise ConfigError(f'subject="{self._strategy}" needs a named schema; use "topic"')
        return name if self._strategy == "record" else f"{topic}-{name}"

    def _get_reader_subject(self, topic: str, is_key: bool, name: str | None) -> str | None:
        """Return the subject that selects the registry context of the topic's schema ids."""
        try:
            return self._get_subject(topic, is_key, name)
        except Exception:
            if name is None:  # the strategy needs the name, which only the record's schema has
                return None
            raise

    def _fetch_registered(self, prefix: bytes, subject: str | None, schema_type: str) -> Schema:
        """Return the schema that a record names, if this serde can read records of it."""
        schema_id = parse_schema_id(prefix)
        schema = self.registry.schema(schema_id, subject)
        if schema.type != schema_type:
            raise SerializationError(
                f"schema {schema_id} is {schema.type}, which {self!r} cannot read; "
                "use that format's serde"
            )
        reject_rules(schema, schema_id, is_reading=True)
        return schema

    def _resolve_writer_schema(self, subject: str, local: Schema) -> WriterSchema:
        is_selected = self._use_latest or self._schema_id is not None
        if not is_selected and (found := self.registry.lookup(subject, local)):
            self._check_writable(found.id, found.schema)
            return WriterSchema(encode_prefix(found.id), local)
        if (is_selected or self._follows_producers) and (
            target := self._fetch_selected_schema(subject)
        ):
            if target.schema.type != local.type:
                raise ConfigError(f"the schema chosen for {subject!r} is not of type {local.type}")
            return target
        if self._follows_producers:
            raise UnknownKeySchemaError(f"subject {subject!r}")
        if not self._auto_register:
            raise ConfigError(
                f"the schema of {self!r} is not registered under subject {subject!r}; "
                "register it, or let the serde do so with auto_register=True"
            )
        # A new version inherits the rules of the previous one, and the subject's default rules.
        if latest := self.registry.version(subject):
            self._check_writable(latest.id, latest.schema)
        schema_id = self.registry.register(subject, local)
        self._check_writable(schema_id, self.registry.schema(schema_id, subject))
        return WriterSchema(encode_prefix(schema_id), local)

    def _check_writable(self, schema_id: int, schema: Schema) -> None:
        if not self._follows_producers:  # whose bytes are hashed, never written
            reject_rules(schema, schema_id, is_reading=False)

    def _cache_writer_schema(
        self, subject: str, local: Callable[[], Schema]
    ) -> Callable[[], WriterSchema]:
        """Asks the registry on the first call, and again once the answer is stale."""
        cached: WriterSchema | None = None

        def get_writer_schema() -> WriterSchema:
            nonlocal cached
            if cached is None or cached.is_stale():
                cached = self._resolve_writer_schema(subject, local())
            return cached

        return get_writer_schema

    def _fetch_selected_schema(self, subject: str) -> WriterSchema | None:
        """The schema with `schema_id`, or else the subject's latest."""
        if self._schema_id is not None:
            try:
                schema = self.registry.schema(self._schema_id, subject)
            except UnknownSchemaError as error:
                raise ConfigError(f"{error}; correct schema_id=") from None
            self._check_writable(self._schema_id, schema)
            return WriterSchema(encode_prefix(self._schema_id), schema)
        latest = self.registry.version(subject)
        if latest is None:
            return None
        self._check_writable(latest.id, latest.schema)
        expires = time.monotonic() + self._refresh if self._use_latest else None
        return WriterSchema(encode_prefix(latest.id), latest.schema, expires)


def _add_canonical_form(framed: Codec, stored: Codec) -> Codec:
    """Equal keys may have different schema ids, so the canonical form is that of a store."""
    canonicalize_stored = stored.canonicalize or bytes

    def decode(data: bytes) -> Any:
        if data.startswith(CANONICAL_PREFIX):
            return stored.decode(data.removeprefix(CANONICAL_PREFIX))
        return framed.decode(data)

    def canonicalize(data: bytes) -> bytes:
        return CANONICAL_PREFIX + canonicalize_stored(stored.encode(decode(data)))

    return framed._replace(decode=decode, canonicalize=canonicalize, decode_many=None)
