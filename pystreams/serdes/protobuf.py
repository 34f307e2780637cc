"""Protobuf messages in Confluent's wire format."""

import base64
import re
from collections.abc import Mapping, MutableMapping, MutableSequence
from functools import partial
from typing import Any, Unpack

from pystreams.errors import ConfigError, SerializationError
from pystreams.lazy import import_extra
from pystreams.serdes.base import Codec, SerdeTarget
from pystreams.serdes.canonical import normalize_float
from pystreams.serdes.protobuf_schema import (
    MessageIndexes,
    encode_indexes,
    list_messages,
    read_indexes,
)
from pystreams.serdes.registry.base import Reference, Registry, Schema
from pystreams.serdes.registry.framing import get_prefix, parse_schema_id
from pystreams.serdes.registry.serde import LazyDict, Options, RegistrySerde

_BUILTIN_IMPORT_PREFIXES = ("google/protobuf/", "google/type/", "confluent/")
_SPECIAL_FLOAT = re.compile(rb"\x00\x00\x00\x80|[\x80-\xff][\x7f\xff]")


class Protobuf[T = Any](RegistrySerde[T]):
    """Protobuf messages in Confluent's wire format. The files that the message imports are
    registered under their names.

    Args:
        message: A message class that protoc generated.
        registry: A URL, a `RegistryClient` or an `InMemoryRegistry`.
        **options: `subject`, `auto_register`, `use_latest`, `refresh`, `schema_id`: see `Avro`.

    Raises:
        ConfigError: If the `protobuf` extra is missing, or `message` is not such a class.
    """

    format = "protobuf"

    def __init__(
        self, message: type[T], *, registry: str | Registry, **options: Unpack[Options]
    ) -> None:
        import_extra("google.protobuf", "protobuf")
        super().__init__(registry, **options)
        if not (isinstance(message, type) and hasattr(message, "DESCRIPTOR")):
            raise ConfigError("Protobuf takes a message class that protoc generated")
        self._message: Any = message

    def __repr__(self) -> str:
        return f"Protobuf({self._message.DESCRIPTOR.full_name})"

    def _get_identity(self) -> object:
        return self._message

    def _make_topic_codec(self, topic: str, is_key: bool) -> Codec:
        descriptor = self._message.DESCRIPTOR
        subject = self._get_subject(topic, is_key, descriptor.full_name)
        is_selected = self._use_latest or self._schema_id is not None
        get_writer_schema = self._cache_writer_schema(
            subject,
            lambda: Schema("", "PROTOBUF") if is_selected else self._describe_file(descriptor.file),
        )
        prefixes = LazyDict(partial(self._make_prefix, subject))
        message_names = LazyDict[bytes, dict[MessageIndexes, str]](
            lambda prefix: list_messages(self._fetch_registered(prefix, subject, "PROTOBUF").text)
        )

        def encode(value: Any) -> bytes:
            body, writer = self._encode(value), get_writer_schema()
            return prefixes[writer.prefix, writer.schema.text] + body

        def decode(data: bytes) -> Any:
            prefix = get_prefix(data)
            names = message_names[prefix]
            indexes, start = read_indexes(data, len(prefix))
            if (name := names.get(indexes)) != descriptor.full_name:
                actual = f"a {name}" if name else f"the unknown message {list(indexes)}"
                raise SerializationError(
                    f"{self!r} cannot read {actual} of schema {parse_schema_id(prefix)}; "
                    "give the serde the class that the topic's producers write"
                )
            return self._message.FromString(data[start:])

        return Codec(encode, decode)

    def _make_prefix(self, subject: str, writer: tuple[bytes, str]) -> bytes:
        """The indexes refer to the registered file, which may differ from the local one."""
        (prefix, schema_text), full_name = writer, self._message.DESCRIPTOR.full_name
        for indexes, name in list_messages(schema_text).items():
            if name == full_name:
                return prefix + encode_indexes(indexes)
        raise ConfigError(
            f"schema {parse_schema_id(prefix)}, chosen for subject {subject!r}, has no message "
            f"{full_name}; register the application's .proto file, or choose another schema"
        )

    def _make_internal_codec(self, topic: str, is_key: bool, target: SerdeTarget) -> Codec:
        """Field numbers make a message readable without its schema, so it is kept bare."""
        canonicalize = self._canonicalize if is_key else None
        return Codec(self._encode, self._message.FromString, canonicalize=canonicalize)

    def _canonicalize(self, data: bytes) -> bytes:
        message = self._message.FromString(data)
        # -0.0 and NaN are the floats with several encodings. Most keys have neither.
        if _SPECIAL_FLOAT.search(data):
            _normalize_floats(message)
        return self._encode(message)

    def _encode(self, value: Any) -> bytes:
        if type(value) is not self._message:
            raise SerializationError(
                f"{self!r} cannot write a {type(value).__name__}; pass a serde of that type"
            )
        data: bytes = value.SerializeToString(deterministic=True)
        return data

    def _describe_file(self, file: Any) -> Schema:
        references = []
        for each in file.dependencies:
            if not each.name.startswith(_BUILTIN_IMPORT_PREFIXES):
                imported = self._describe_file(each)
                if self._auto_register:
                    self.registry.register(each.name, imported)
                if (found := self.registry.lookup(each.name, imported)) is None:
                    raise ConfigError(f"{each.name} is not registered; register it by that name")
                references.append(Reference(each.name, each.name, found.version))
        return Schema(base64.b64encode(file.serialized_pb).decode(), "PROTOBUF", tuple(references))


def _normalize_floats(message: Any) -> None:
    for field, content in message.ListFields():
        if isinstance(content, float):
            setattr(message, field.name, normalize_float(content))
        elif hasattr(content, "ListFields"):
            _normalize_floats(content)
        elif isinstance(content, MutableMapping | MutableSequence):
            for index in list(content) if isinstance(content, Mapping) else range(len(content)):
                if isinstance(item := content[index], float):
                    content[index] = normalize_float(item)
                elif hasattr(item, "ListFields"):
                    _normalize_floats(item)
