"""A scenario is JSON data: `nodes` in the order they are built, and `inputs` in the order piped.

A node is a dict with `op`, the indexes of its parents under `in`, and its settings; a flag is on
when present. An input is [source node, key, value, timestamp, header name or ""].
"""

from typing import NamedTuple

from pystreams.record import Windowed

SOURCES = ("stream", "table", "global_table")
TABLE_VIEWS = ("table_filter", "table_filter_not", "table_map_values")
TABLES = (
    *TABLE_VIEWS,
    *("table", "to_table", "fold", "cogroup", "table_fold", "suppress"),
    *("table_join", "foreign_key_join"),
)


class Output(NamedTuple):
    """One record that left a node while input number `step` was piped."""

    step: int
    node: int
    key: str | None
    value: int | None
    timestamp: int
    header: str


def text(key):
    return f"{key.key}@{key.start}-{key.end}" if isinstance(key, Windowed) else key


def by_node(outputs):
    """Order between nodes is not compared: nodes may run in different tasks."""
    return sorted((Output(*output) for output in outputs), key=lambda output: output[:2])


def window_of(nodes, index):
    """The windowed aggregation whose keys this node still has, if any."""
    node = nodes[index]
    if node["op"] in (*TABLE_VIEWS, "suppress"):
        return window_of(nodes, node["in"][0])
    return node if "window" in node else None


def history_of(nodes, index):
    """How much history this table keeps or inherits, if it is versioned."""
    node = nodes[index]
    if node["op"] in TABLE_VIEWS and "store" not in node:
        return history_of(nodes, node["in"][0])
    return node.get("history")


def kind_of(nodes, index):
    op = nodes[index]["op"]
    if op in TABLES:
        return "windowed" if window_of(nodes, index) else "table"
    return "global" if op == "global_table" else "stream"


def features(node):
    """Names of what a node exercises, for measuring coverage."""
    op = node["op"]
    if "window" in node:
        op += f" {node['window']}" + (" final" if "final" in node else "")
    elif op == "suppress":
        op += " time limit" if "limit" in node else " window closes"
    elif op == "lookup_join" and "grace" in node:
        op += " grace"
    elif "history" in node:
        op += " versioned"
    return " ".join([op, *(node[part] for part in ("fold", "how") if part in node)])
