"""A registry in this process, for unit tests and runs with no broker."""

import threading
from typing import get_args
from uuid import UUID

from pystreams.errors import ConfigError
from pystreams.serdes.avro.compatibility import find_incompatibility
from pystreams.serdes.avro.loading import load_registered_schema
from pystreams.serdes.registry.base import (
    Level,
    Registry,
    Schema,
    UnknownSchemaError,
    Version,
    make_incompatibility_error,
)


class InMemoryRegistry(Registry):
    """A schema registry in this process, for tests. It enforces compatibility levels between Avro
    schemas only.

    Args:
        compatibility: The default level of all subjects.

    Raises:
        ConfigError: If the level is unknown.

    Examples:
        >>> registry = serdes.InMemoryRegistry()
        >>> registry.register("counts-value", serdes.Schema('"int"'))
        1
        >>> registry.incompatibilities("counts-value", serdes.Schema('"long"'))
        []
    """

    def __init__(self, compatibility: Level = "BACKWARD") -> None:
        self._lock = threading.RLock()
        self._schemas: dict[int | UUID, Schema] = {}
        self._ids: dict[Schema, int] = {}
        self._versions: dict[str, list[Version]] = {}
        self._levels: dict[str | None, Level] = {}
        self.set_compatibility(compatibility)

    def register(self, subject: str, schema: Schema) -> int:
        with self._lock:
            if known := self.lookup(subject, schema):
                return known.id
            if reasons := self.incompatibilities(subject, schema):
                raise make_incompatibility_error(subject, "; ".join(reasons))
            id = self._ids.setdefault(schema.normalize(), len(self._ids) + 1)
            versions = self._versions.setdefault(subject, [])
            versions.append(Version(id, len(versions) + 1, self._schemas.setdefault(id, schema)))
            return id

    def lookup(self, subject: str, schema: Schema) -> Version | None:
        id = self._ids.get(schema.normalize())
        return next((each for each in self._versions.get(subject, ()) if each.id == id), None)

    def schema(self, id: int | UUID, subject: str | None = None) -> Schema:
        if id not in self._schemas:
            raise UnknownSchemaError(id)
        return self._schemas[id]

    def version(self, subject: str, number: int | None = None) -> Version | None:
        versions = reversed(self._versions.get(subject, ()))
        return next((each for each in versions if number in (None, each.version)), None)

    def subjects(self) -> list[str]:
        return sorted(self._versions)

    def incompatibilities(self, subject: str, schema: Schema) -> list[str]:
        level = self.compatibility(subject)
        new = load_registered_schema(schema, self) if schema.type == "AVRO" else None
        earlier = [] if level == "NONE" else self._versions.get(subject, [])
        reasons = []
        for _, number, registered in earlier if level.endswith("TRANSITIVE") else earlier[-1:]:
            if registered.type != schema.type:
                reasons.append(f"version {number} is {registered.type}, not {schema.type}")
            elif new is not None:
                old = load_registered_schema(registered, self)
                if not level.startswith("FORWARD") and (reason := find_incompatibility(old, new)):
                    reasons.append(
                        f"it cannot read version {number} ({reason}), as {level} demands"
                    )
                if not level.startswith("BACKWARD") and (reason := find_incompatibility(new, old)):
                    reasons.append(
                        f"version {number} cannot read it ({reason}), as {level} demands"
                    )
        return reasons

    def compatibility(self, subject: str | None = None) -> Level:
        return self._levels.get(subject) or self._levels[None]

    def set_compatibility(self, level: Level, subject: str | None = None) -> None:
        if level not in get_args(Level):
            raise ConfigError(f"{level!r} is no compatibility level; use one of {get_args(Level)}")
        self._levels[subject] = level

    def __repr__(self) -> str:
        return "InMemoryRegistry()"
