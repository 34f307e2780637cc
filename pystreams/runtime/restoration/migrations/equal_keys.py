"""Entries that format 1 kept apart, under different spellings of one key."""

from typing import Literal

from pystreams.errors import UpgradeError
from pystreams.operators.tables import DeriveTable, MergeTables, ToStream
from pystreams.state.spec import StoreSpec
from pystreams.topology.layout import RESET_HINT
from pystreams.topology.plan import Plan

type MergeRule = Literal["newest", "sum"]

_TABLE_PURPOSES = ("the rows of ", "a table's rows")
_COUNT_PURPOSES = ("a count", "a group-count")
_MAX_KEY_LENGTH = 200


def choose_merge_rule(plan: Plan, spec: StoreSpec) -> MergeRule | None:
    """Return None unless the merged row is what equal keys would have given from the start."""
    if _has_dependent_state(plan, spec.name):
        return None
    if spec.purpose.startswith(_TABLE_PURPOSES):
        return "newest"
    # Sessions and sliding windows would have had other bounds, and versions other counts.
    has_fixed_rows = spec.kind == "key_value" or spec.advance
    return "sum" if has_fixed_rows and spec.purpose.startswith(_COUNT_PURPOSES) else None


def build_equal_keys_error(spec: StoreSpec, one: bytes, other: bytes) -> UpgradeError:
    keys = " and ".join(repr(key[:_MAX_KEY_LENGTH]) for key in (one, other))
    return UpgradeError(
        f"store {spec.name!r} has separate entries for the keys {keys}, which are equal in format "
        f"2, and {spec.purpose} cannot be merged here. Nothing was migrated. Run the previous "
        "version with one spelling for each key until the other's row is deleted or its windows "
        f"have expired, then upgrade. {RESET_HINT}"
    )


def _has_dependent_state(plan: Plan, store: str) -> bool:
    """Return True if a join, regroup, suppress or derived store has seen the separate rows."""
    pending = [node.name for node in plan.order if store in node.stores]
    pending = [name for name in pending if plan.graph.nodes[name].operator.emits_updates]
    while pending:
        parent = pending.pop()
        for node in (node for node in plan.order if parent in node.parents):
            if isinstance(node.operator, DeriveTable | MergeTables):
                pending.append(node.name)
            elif not isinstance(node.operator, ToStream):
                return True
    return False
