"""Keeps a run on files from registering schemas in a real registry."""

from collections.abc import Iterator
from dataclasses import is_dataclass
from typing import Any
from uuid import UUID

from pystreams.serdes.base import BuiltinSerde
from pystreams.serdes.in_memory_registry import InMemoryRegistry
from pystreams.serdes.registry.base import Registry, Schema, Version
from pystreams.serdes.registry.client import RegistryClient
from pystreams.topology.graph import Graph

_FIRST_ID = 1 << 30  # past those of any real registry


class _OverlayRegistry(InMemoryRegistry):
    """Registers schemas in memory, and reads the remote registry only for unknown ids."""

    def __init__(self, remote: Registry, local_schemas: list[Schema]) -> None:
        super().__init__()
        self._remote, self._local_schemas = remote, local_schemas

    def register(self, subject: str, schema: Schema) -> int:
        if schema not in self._local_schemas:
            self._local_schemas.append(schema)
        return _FIRST_ID + self._local_schemas.index(schema)

    def lookup(self, subject: str, schema: Schema) -> Version:
        return Version(self.register(subject, schema), 1, schema)

    def schema(self, id: int | UUID, subject: str | None = None) -> Schema:
        if isinstance(id, int) and 0 <= id - _FIRST_ID < len(self._local_schemas):
            return self._local_schemas[id - _FIRST_ID]
        return self._remote.schema(id, subject)

    def version(self, subject: str, number: int | None = None) -> Version | None:
        return self._remote.version(subject, number)


def make_registries_read_only(graph: Graph) -> None:
    local_schemas: list[Schema] = []
    for serde in _walk_serdes(graph, set()):
        if isinstance(getattr(serde, "registry", None), RegistryClient):
            serde.registry = _OverlayRegistry(serde.registry, local_schemas)


def _walk_serdes(part: Any, seen: set[int]) -> Iterator[Any]:
    if id(part) in seen or isinstance(part, type):
        return
    seen.add(id(part))
    if isinstance(part, dict | list | tuple):
        inner = part.values() if isinstance(part, dict) else part
    elif is_dataclass(part) or isinstance(part, BuiltinSerde) or hasattr(part, "deserialize"):
        yield part
        inner = list(getattr(part, "__dict__", {}).values())
    else:
        return
    for each in inner:
        yield from _walk_serdes(each, seen)
