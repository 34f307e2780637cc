"""What serdes need from a schema registry."""

import json
from abc import ABC, abstractmethod
from typing import Literal, NamedTuple
from uuid import UUID

from pystreams.errors import ConfigError, SerializationError

Level = Literal[
    "BACKWARD",
    "BACKWARD_TRANSITIVE",
    "FORWARD",
    "FORWARD_TRANSITIVE",
    "FULL",
    "FULL_TRANSITIVE",
    "NONE",
]


class Reference(NamedTuple):
    """Says which registered schema defines a name that another schema uses.

    Attributes:
        name: The name, as the referring schema uses it.
        subject: The subject that defines it.
        version: That subject's version number.
    """

    name: str
    subject: str
    version: int


class Rule(NamedTuple):
    """An enabled rule of a schema's data contract. Clients are expected to execute these."""

    name: str
    type: str
    mode: str


class Schema(NamedTuple):
    """A schema as the registry stores it.

    Attributes:
        text: The schema's source.
        type: `"AVRO"`, `"JSON"` or `"PROTOBUF"`.
        references: The registered schemas that it uses.
        rules: The enabled rules of its data contract. Serdes do not execute them.
    """

    text: str
    type: str = "AVRO"
    references: tuple[Reference, ...] = ()
    rules: tuple[Rule, ...] = ()

    def normalize(self) -> Schema:
        """Return a form that ignores whitespace, the order of JSON keys, and rules."""
        try:
            return self._replace(text=json.dumps(json.loads(self.text), sort_keys=True), rules=())
        except ValueError:  # Protobuf
            return self._replace(rules=())


class Version(NamedTuple):
    id: int
    version: int
    schema: Schema


class UnknownSchemaError(SerializationError):
    """Bytes name a schema that the registry does not have."""

    def __init__(self, id: int | UUID) -> None:
        super().__init__(f"the schema registry has no schema with id {id}")


class Registry(ABC):
    """The methods of `RegistryClient` and `InMemoryRegistry`.

    They are thread-safe. They may block, and raise `UnavailableError` or `AccessError`.
    """

    @abstractmethod
    def register(self, subject: str, schema: Schema) -> int:
        """Add the schema as the subject's next version, unless the subject has it. Return its id.

        Args:
            subject: The subject's name.
            schema: The schema.

        Raises:
            ConfigError: If the registry refuses the schema.
        """

    @abstractmethod
    def lookup(self, subject: str, schema: Schema) -> Version | None:
        """Return the subject's `(id, version, schema)` for this schema, or None.

        Args:
            subject: The subject's name.
            schema: The schema.
        """

    @abstractmethod
    def schema(self, id: int | UUID, subject: str | None = None) -> Schema:
        """Return a schema by id.

        Args:
            id: The schema's id or GUID.
            subject: Selects the registry's context, each of which numbers its schemas separately.

        Raises:
            SerializationError: If the registry has no such schema.
        """

    @abstractmethod
    def version(self, subject: str, number: int | None = None) -> Version | None:
        """Return the `(id, version, schema)` of one version of the subject, or None.

        Args:
            subject: The subject's name.
            number: The version number; by default the latest.
        """

    @abstractmethod
    def subjects(self) -> list[str]:
        """Return the names of all subjects, sorted."""

    @abstractmethod
    def incompatibilities(self, subject: str, schema: Schema) -> list[str]:
        """Return the reasons why the subject's level forbids the schema as its next version. The
        list is empty if the schema is compatible.

        Args:
            subject: The subject's name.
            schema: The schema.
        """

    @abstractmethod
    def compatibility(self, subject: str | None = None) -> Level:
        """Return the compatibility level that applies to a subject.

        Args:
            subject: The subject's name, or None for the registry's default.
        """

    @abstractmethod
    def set_compatibility(self, level: Level, subject: str | None = None) -> None:
        """Set a compatibility level.

        Args:
            level: The level, such as `"BACKWARD"`.
            subject: The subject's name, or None for the registry's default.

        Raises:
            ConfigError: If the level is refused.
        """

    def referenced(self, schema: Schema) -> dict[str, Schema]:
        """Everything the schema refers to, directly or not, by the name it is referred to."""
        found: dict[str, Schema] = {}
        pending = list(schema.references)
        while pending:
            name, subject, number = pending.pop(0)
            if name not in found:
                version = self.version(subject, number)
                if version is None:
                    raise ConfigError(
                        f"a schema refers to {name} as version {number} of subject {subject!r}, "
                        "which the registry does not have; register it first"
                    )
                found[name] = version.schema
                pending += version.schema.references
        return found


def make_incompatibility_error(subject: str, reason: str) -> ConfigError:
    return ConfigError(
        f"the schema registry refuses the schema for subject {subject!r}: {reason}; change the "
        "schema (a new field needs a default), or the subject's compatibility level"
    )


def reject_rules(schema: Schema, schema_id: int | UUID, *, is_reading: bool) -> None:
    """Ignoring a rule could write an encrypted field in plain text, or read it as ciphertext."""
    for rule in schema.rules:
        if not (is_reading and rule.mode == "WRITE"):
            raise ConfigError(
                f"cannot {'read' if is_reading else 'write'} with schema {schema_id}: its ruleSet "
                f"has the {rule.type} rule {rule.name!r}, and pystreams does not execute rules; "
                "use a subject without rules, or copy the topic unchanged with serdes.Bytes()"
            )
