"""Specs for `store=` and `add_state_store`, and the interfaces of their stores.

Each function raises `TopologyError` for an invalid argument.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any

from pystreams.durations import to_millis
from pystreams.errors import TopologyError
from pystreams.serdes import Serde
from pystreams.state.interfaces import KeyValueStore, VersionedStore, WindowStore
from pystreams.state.spec import StoreSpec

__all__ = [
    "KeyValueStore",
    "StoreSpec",
    "VersionedStore",
    "WindowStore",
    "key_value",
    "session",
    "versioned",
    "window",
]


def key_value[K = Any, V = Any](
    name: str,
    *,
    key_serde: Serde[K] | None = None,
    value_serde: Serde[V] | None = None,
    in_memory: bool = False,
    ttl: timedelta | None = None,
    renamed_from: str | None = None,
    changelog_config: Mapping[str, str | int | float | bool] | None = None,
) -> StoreSpec[K, V, KeyValueStore[K, V]]:
    """Return the spec of a store that keeps each key's latest value.

    Args:
        name: The store's name, unique in the topology.
        key_serde: The keys' serde; by default the table's, or `String()`.
        value_serde: The values' serde; by default the table's, or `Json()`.
        in_memory: Keep the entries in memory instead of RocksDB. The store still has a changelog.
        ttl: The wall-clock time after its last put at which an entry expires, without a tombstone.
        renamed_from: The name under which an earlier deployment kept the store's state.
        changelog_config: Settings of the changelog topic, by Kafka's names. `cleanup.policy` must
            stay `compact`.

    Examples:
        >>> _ = builder.table("in", store=stores.key_value("latest", ttl=timedelta(hours=1)))
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("in").pipe("a", 1)
        ...     driver.advance_wall_clock(timedelta(hours=2))
        ...     print(driver.store("latest").get("a"))
        None
    """
    ttl_ms = None if ttl is None else to_millis(ttl, "ttl", at_least=1)
    spec: StoreSpec = StoreSpec(name, "key_value", key_serde, value_serde, in_memory, ttl=ttl_ms)
    return _add_changelog_options(spec, renamed_from, changelog_config)


def versioned[K = Any, V = Any](
    name: str,
    *,
    history: timedelta,
    key_serde: Serde[K] | None = None,
    value_serde: Serde[V] | None = None,
    in_memory: bool = False,
    renamed_from: str | None = None,
    changelog_config: Mapping[str, str | int | float | bool] | None = None,
) -> StoreSpec[K, V, VersionedStore[K, V]]:
    """Return the spec of a store that keeps each key's values by timestamp. A stream that is joined
    to such a table reads the row as of each record's time.

    Args:
        name: The store's name, unique in the topology.
        history: How far back, in event time, versions are kept.
        key_serde: The keys' serde; by default the table's, or `String()`.
        value_serde: The values' serde; by default the table's, or `Json()`.
        in_memory: Keep the entries in memory instead of RocksDB. The store still has a changelog.
        renamed_from: The name under which an earlier deployment kept the store's state.
        changelog_config: Settings of the changelog topic, by Kafka's names. `cleanup.policy` must
            stay `compact`.

    Examples:
        >>> _ = builder.table("in", store=stores.versioned("prices", history=timedelta(days=1)))
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("in").pipe("tea", 3, timestamp=1000)
        ...     driver.input("in").pipe("tea", 4, timestamp=2000)
        ...     print(driver.store("prices").get("tea", as_of=1500))
        3
    """
    retention = to_millis(history, "history")
    spec: StoreSpec = StoreSpec(name, "versioned", key_serde, value_serde, in_memory, retention)
    return _add_changelog_options(spec, renamed_from, changelog_config)


def window[K = Any, V = Any](
    name: str,
    *,
    retention: timedelta | None = None,
    size: timedelta | None = None,
    key_serde: Serde[K] | None = None,
    value_serde: Serde[V] | None = None,
    in_memory: bool = False,
    renamed_from: str | None = None,
    changelog_config: Mapping[str, str | int | float | bool] | None = None,
) -> StoreSpec[K, V, WindowStore[K, V]]:
    """Return the spec of a store that keeps a value for each key and window.

    A windowed aggregate supplies `size` and the shortest `retention`. A processor needs both.

    Args:
        name: The store's name, unique in the topology.
        retention: How long past its start, in event time, a window is kept.
        size: The length of a window.
        key_serde: The keys' serde; by default the table's, or `String()`.
        value_serde: The values' serde; by default the table's, or `Json()`.
        in_memory: Keep the entries in memory instead of RocksDB. The store still has a changelog.
        renamed_from: The name under which an earlier deployment kept the store's state.
        changelog_config: Settings of the changelog topic, by Kafka's names. `cleanup.policy` must
            stay `compact`.

    Raises:
        TopologyError: If `retention` is less than `size`.

    Examples:
        >>> windows = TumblingWindows(timedelta(seconds=1), grace=timedelta(0))
        >>> spec = stores.window("counts", retention=timedelta(hours=1))
        >>> _ = builder.stream("in").group_by_key().windowed_by(windows).count(store=spec)
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("in").pipe("a", 5, timestamp=0)
        ...     driver.input("in").pipe("a", 7, timestamp=5000)
        ...     print([(key.start, count) for key, count in driver.store("counts").fetch("a")])
        [(0, 1), (5000, 1)]
    """
    retention_ms = None if retention is None else to_millis(retention, "retention", at_least=1)
    size_ms = None if size is None else to_millis(size, "size", at_least=1)
    if retention_ms is not None and size_ms is not None and retention_ms < size_ms:
        raise TopologyError(f"store {name!r}: retention must be at least the window size")
    spec: StoreSpec = StoreSpec(
        name, "window", key_serde, value_serde, in_memory, retention_ms, size=size_ms
    )
    return _add_changelog_options(spec, renamed_from, changelog_config)


def session[K = Any, V = Any](
    name: str,
    *,
    retention: timedelta | None = None,
    key_serde: Serde[K] | None = None,
    value_serde: Serde[V] | None = None,
    in_memory: bool = False,
    renamed_from: str | None = None,
    changelog_config: Mapping[str, str | int | float | bool] | None = None,
) -> StoreSpec[K, V, WindowStore[K, V]]:
    """Return the spec of a store that keeps a value for each key and session.

    Args:
        name: The store's name, unique in the topology.
        retention: How long past its end, in event time, a session is kept. A windowed aggregate
            supplies the shortest one. A processor needs it.
        key_serde: The keys' serde; by default the table's, or `String()`.
        value_serde: The values' serde; by default the table's, or `Json()`.
        in_memory: Keep the entries in memory instead of RocksDB. The store still has a changelog.
        renamed_from: The name under which an earlier deployment kept the store's state.
        changelog_config: Settings of the changelog topic, by Kafka's names. `cleanup.policy` must
            stay `compact`.
    """
    retention_ms = None if retention is None else to_millis(retention, "retention", at_least=1)
    spec: StoreSpec = StoreSpec(name, "session", key_serde, value_serde, in_memory, retention_ms)
    return _add_changelog_options(spec, renamed_from, changelog_config)


def _add_changelog_options(
    spec: StoreSpec, renamed_from: str | None, config: Mapping[str, object] | None
) -> StoreSpec:
    if not isinstance(config, Mapping | None):
        raise TopologyError(f"store {spec.name!r}: changelog_config must be a dict, not {config!r}")
    settings = {}
    for name, value in (config or {}).items():
        if not (isinstance(name, str) and isinstance(value, str | int | float)):
            raise TopologyError(
                f"store {spec.name!r}: changelog_config maps Kafka's names to strings or numbers, "
                f"unlike {name!r}: {value!r}"
            )
        settings[name] = str(value).lower() if isinstance(value, bool) else str(value)
    if settings.get("cleanup.policy", "compact") != "compact":
        raise TopologyError(
            f"store {spec.name!r}: a changelog with cleanup.policy={settings['cleanup.policy']} "
            "would lose state. Expire entries with the store's ttl or retention"
        )
    return replace(spec, renamed_from=renamed_from, changelog_config=tuple(settings.items()))
