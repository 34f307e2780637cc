"""How a join reads a table's rows, whether or not the table has a store of its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pystreams.operators.base import TaskContext
from pystreams.operators.copying import copy_value
from pystreams.record import Windowed
from pystreams.serdes.base import Serde
from pystreams.serdes.binding import is_same_serde
from pystreams.state.key_value import KeyValueStore
from pystreams.state.spec import DEFAULT_VALUE_SERDE
from pystreams.state.typed import LATEST, Row
from pystreams.state.windowed import WindowedStore

# From a key's bytes, the time to look at (which only a versioned table uses) and the key.
Lookup = Callable[[bytes, int, Any], Row | None]
Joiner = Callable[[Any, Any], Any]


def swap_arguments(joiner: Joiner) -> Joiner:
    return lambda right, left: joiner(left, right)


class ValueGetter(ABC):
    @property
    @abstractmethod
    def stores(self) -> tuple[str, ...]: ...

    @abstractmethod
    def bind(self, task: TaskContext) -> Lookup: ...

    def bind_encoded(
        self, task: TaskContext, serde: Serde, encode: Callable[[Any], bytes]
    ) -> Callable[[bytes, Any], tuple[bytes, int] | None]:
        """From a key's bytes and the key, to its latest value as `serde`'s `encode` gives it."""
        lookup = self.bind(task)

        def get_encoded(raw_key: bytes, key: Any) -> tuple[bytes, int] | None:
            row = lookup(raw_key, LATEST, key)
            return row and (encode(row[0]), row[1])

        return get_encoded


@dataclass(frozen=True)
class StoreValueGetter(ValueGetter):
    store: str

    @property
    def stores(self) -> tuple[str, ...]:
        return (self.store,)

    def bind(self, task: TaskContext) -> Lookup:
        store = task.get_store(self.store)
        if not isinstance(store, WindowedStore):
            get_row: Lookup = store.get_row
            return get_row

        def lookup(raw_key: bytes, as_of: int, key: Windowed) -> Row | None:
            return store.get_window(store.encode_key(key.key), key.start, key.end)

        return lookup

    def bind_encoded(
        self, task: TaskContext, serde: Serde, encode: Callable[[Any], bytes]
    ) -> Callable[[bytes, Any], tuple[bytes, int] | None]:
        store = task.get_store(self.store)
        is_plain = all(is_same_serde(s, DEFAULT_VALUE_SERDE) for s in (serde, store.spec.values))
        if not (is_plain and isinstance(store, KeyValueStore)):
            return super().bind_encoded(task, serde, encode)
        get_stored, to_bytes = store.rows.get_stored, store.values.to_bytes

        def get_encoded(raw_key: bytes, key: Any) -> Any:
            row = get_stored(raw_key)
            return row and (to_bytes(row[0]), row[1])

        return get_encoded


@dataclass(frozen=True)
class DerivedValueGetter(ValueGetter):
    """A filtered or mapped table: the function runs again on each lookup."""

    parent: ValueGetter
    derive: Callable[[Any, Any], Any]

    @property
    def stores(self) -> tuple[str, ...]:
        return self.parent.stores

    def bind(self, task: TaskContext) -> Lookup:
        parent, derive = self.parent.bind(task), self.derive

        def lookup(raw_key: bytes, as_of: int, key: Any) -> Row | None:
            row = parent(raw_key, as_of, key)
            value = None if row is None else derive(copy_value(key), row[0])
            return None if row is None or value is None else (value, row[1])

        return lookup


@dataclass(frozen=True)
class JoinedValueGetter(ValueGetter):
    left: ValueGetter
    right: ValueGetter
    joiner: Joiner
    needs_left: bool
    needs_right: bool

    @property
    def stores(self) -> tuple[str, ...]:
        return self.left.stores + self.right.stores

    def bind(self, task: TaskContext) -> Lookup:
        lefts, rights = self.left.bind(task), self.right.bind(task)

        def lookup(raw_key: bytes, as_of: int, key: Any) -> Row | None:
            left, right = lefts(raw_key, as_of, key), rights(raw_key, as_of, key)
            if left is None and (self.needs_left or right is None):
                return None
            if right is None and self.needs_right:
                return None
            value = self.joiner(left and left[0], right and right[0])
            timestamp = max(row[1] for row in (left, right) if row)
            return None if value is None else (value, timestamp)

        return lookup


def rename_stores(getter: ValueGetter, names: Mapping[str, str]) -> ValueGetter:
    """Return a getter that reads the stores in `names` under their new names."""
    match getter:
        case StoreValueGetter(store):
            return StoreValueGetter(names.get(store, store))
        case DerivedValueGetter(parent):
            return replace(getter, parent=rename_stores(parent, names))
        case JoinedValueGetter(left, right):
            return replace(
                getter, left=rename_stores(left, names), right=rename_stores(right, names)
            )
    raise TypeError(f"cannot rename the stores of {type(getter).__name__}")
