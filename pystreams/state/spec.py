"""What a store is, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pystreams.errors import TopologyError
from pystreams.names import NAME_RULE, is_legal
from pystreams.serdes import Json, Serde, String
from pystreams.serdes.base import get_format
from pystreams.windows import AlignedWindows

Kind = Literal["key_value", "versioned", "window", "session", "join", "buffer"]

DEFAULT_KEY_SERDE = String()
DEFAULT_VALUE_SERDE = Json()


@dataclass(frozen=True)
class StoreSpec[K = Any, V = Any, S = Any]:
    """The definition of a store. Create it with a function of `pystreams.stores`.

    `S` is the type that `ProcessorContext.store` returns for it. Durations are in milliseconds.

    Attributes:
        name: The store's name.
        kind: Which of those functions created it. Operators have further kinds.
        key_serde: The keys' serde, or None for the default.
        value_serde: The values' serde, or None for the default.
        in_memory: Whether the entries are in memory instead of RocksDB.
        retention: How long windows, sessions or versions are kept.
        ttl: How long an entry is kept after its last put.
        size: The length of a window.
        advance: Set by a windowed aggregate: the interval between window starts.
        shifted_windows: Set by a windowed aggregate: its windows, if they have an offset or follow
            a calendar.
        purpose: Set by an operator: what the store holds. A deployment must not change it.
        renamed_from: The store's name in an earlier deployment.
        changelog_config: The changelog topic's settings, as pairs of strings.
    """

    name: str
    kind: Kind
    key_serde: Serde[K] | None = None
    value_serde: Serde[V] | None = None
    in_memory: bool = False
    retention: int | None = None
    ttl: int | None = None
    size: int | None = None  # of a window, or of a join's bucket
    advance: int | None = None  # if all keys' windows start at multiples of this
    shifted_windows: AlignedWindows | None = None  # in place of that: by offset or by calendar
    purpose: str = "a processor's data"  # an upgrade must not change it
    renamed_from: str | None = None
    changelog_config: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        if not is_legal(self.name):
            raise TopologyError(f"{self.name!r} cannot name a store: {NAME_RULE}")
        if self.renamed_from is not None and not is_legal(self.renamed_from):
            raise TopologyError(f"renamed_from={self.renamed_from!r} names no store: {NAME_RULE}")

    @property
    def keys(self) -> Serde:
        return self.key_serde or DEFAULT_KEY_SERDE

    @property
    def values(self) -> Serde:
        return self.value_serde or DEFAULT_VALUE_SERDE

    @property
    def signature(self) -> str:
        """Everything that decides what the stored bytes mean, in words."""
        kind = self.kind + (" with a ttl" if self.ttl else "")
        size = f", {self.size} ms wide" if self.size else ""
        keys, values = (get_format(serde) or "custom" for serde in (self.keys, self.values))
        return f"{self.purpose} ({kind}{size}, {keys} keys, {values} values)"


type StoreSpecs = Mapping[str, StoreSpec]  # by name
