"""The layout of each store's entries, and whether it differs between formats 1 and 2."""

from typing import Literal

from pystreams.state.keys import bind_canonicalizer
from pystreams.state.spec import StoreSpec

type StoreLayout = Literal[
    "rows", "ttl", "versioned", "aligned", "keyed", "join", "suppress", "grace", "subscriptions"
]
_BUFFER_LAYOUTS: dict[str, StoreLayout] = {
    "updates held until": "suppress",
    "records that wait for a join": "grace",
    "subscriptions to": "subscriptions",
}
_KIND_LAYOUTS: dict[str, StoreLayout] = {
    "key_value": "rows",
    "versioned": "versioned",
    "window": "keyed",
    "session": "keyed",
    "join": "join",
}
# Format 2 changes only their keys.
_UNCHANGED_LAYOUTS = ("rows", "ttl", "suppress", "grace")


def get_layout(spec: StoreSpec) -> StoreLayout | None:
    """Return None for the Parquet sink's store, whose entries do not belong to record keys."""
    if spec.kind == "buffer":
        prefix = next(filter(spec.purpose.startswith, _BUFFER_LAYOUTS), "")
        return _BUFFER_LAYOUTS.get(prefix)
    return "ttl" if spec.ttl else "aligned" if spec.advance else _KIND_LAYOUTS[spec.kind]


def needs_rewrite(spec: StoreSpec) -> bool:
    """Return False if the store's entries mean the same in both formats."""
    layout = get_layout(spec)
    if layout in _UNCHANGED_LAYOUTS:
        return bind_canonicalizer(spec.keys, spec.name) is not None
    return layout is not None
