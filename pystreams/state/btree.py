"""A sorted sequence of tuples for each key, as a B+tree.

A key with few items is one entry, read with one point lookup. A hot key spreads over nodes, so that
a write costs O(log n) and no changelog record grows with n.

Under the prefix, 0x01 + key is a root and 0x00 + height + random id any other node. A node is
MessagePack: [size bound, items, []] for a leaf, or [size bound, separators, child ids].
"""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import msgspec

from pystreams.errors import CorruptStateError, StoreNotReadyError
from pystreams.state.cache import EntryCache
from pystreams.state.entries import EntryFormat, EntryStore

# An item starts with its sort key. A bound is a sort key, or a prefix of one.
type Item = tuple[Any, ...]
type Bound = tuple[Any, ...]
Node = tuple[int, tuple[tuple[Any, ...], ...], tuple[bytes, ...]]

MAX_NODE_ITEMS = 64
_MAX_SMALL_LEAF_ITEMS = 16
MAX_NODE_BYTES = 16 << 10
_NODE_HEADER_BYTES = 16
ITEM_BYTES = 40  # bounds an encoded item of up to four numbers, apart from a value's own bytes
_ITEM_OVERHEAD = 160
_MAX_READ_ATTEMPTS = 8
_EMPTY: Node = (_NODE_HEADER_BYTES, (), ())
_encode = msgspec.msgpack.Encoder().encode


def _estimate_bytes(nodes: Iterable[Node]) -> int:
    return sum([size + _ITEM_OVERHEAD * (len(items) + 1) for size, items, _ in nodes])


_ROOT_FORMAT = EntryFormat[Node](_encode, msgspec.msgpack.Decoder(Node).decode, _estimate_bytes)
# Children before parents, since a commit without a transaction may be cut short.
_NODE_FORMAT = _ROOT_FORMAT._replace(is_logged_in_key_order=True)


class SortedItems:
    def __init__(
        self,
        store: EntryStore,
        prefix: bytes,
        *,
        sort_key_length: int,
        is_empty: bool | None = None,
        tracks_changes: bool = False,
        has_random_writes: bool = False,
    ) -> None:
        """With `has_random_writes` leaves are smaller, as a commit encodes one for each write."""
        self.nodes = store.open_entries(prefix + b"\x00", _NODE_FORMAT, is_empty=is_empty)
        self.root_prefix = prefix + b"\x01"
        self.roots = store.open_entries(self.root_prefix, _ROOT_FORMAT, is_empty=is_empty)
        # The key, as it was spelled, of each root or leaf written since `forget_changes`.
        self._keys_by_node: dict[bytes, bytes] | None = {} if tracks_changes else None
        self._spelled_keys: dict[bytes, bytes] = {}
        self._sort_key_length = sort_key_length
        self._max_leaf_items = MAX_NODE_ITEMS
        if has_random_writes:
            self._max_leaf_items = min(MAX_NODE_ITEMS, _MAX_SMALL_LEAF_ITEMS)
        self._max_node_bytes = min(MAX_NODE_BYTES, store.max_record_bytes // 2)

    def read(
        self, key: bytes, low: Bound, high: Bound, limit: int | None = None
    ) -> tuple[Item, ...]:
        """Return consecutive items of the key that include those in [low, high), or the first
        `limit` of those. A key with one node returns all of its items."""
        root = self.roots.get(key)
        if root is None:
            return ()
        return tuple(self.read_pages(key, low, high, False, limit)[0]) if root[2] else root[1]

    def find(
        self, key: bytes, low: Bound, high: Bound, limit: int | None = None
    ) -> tuple[Item, ...]:
        """Return the key's items in [low, high). It may stop once it has `limit` of them."""
        items = self.read(key, low, high, limit)
        return items and items[bisect_left(items, low) : bisect_left(items, high)]

    def find_last(self, key: bytes, high: Bound) -> Item | None:
        """Return the key's last item below `high`."""
        root = self.roots.get(key)
        if root is None:
            return None
        _, items, children = root
        if not children:
            return items[index - 1] if (index := bisect_left(items, high)) else None
        return next(chain(*self.read_pages(key, (), high, True, 1)), None)

    def read_pages(
        self, key: bytes, low: Bound, high: Bound, reverse: bool, limit: int | None
    ) -> list[list[Item]]:
        """Return the first `limit` items in [low, high), for each partition that has the key."""
        for _ in range(_MAX_READ_ATTEMPTS):
            with suppress(_MissingNodeError):
                scans = (self._scan(root, low, high, reverse) for root in self.roots.get_all(key))
                return [list(islice(chain.from_iterable(leaves), limit)) for leaves in scans]
        raise StoreNotReadyError("the store is in the middle of a commit: retry")

    def write(
        self, key: bytes, old: tuple[Item, ...], new: tuple[Item, ...], added_bytes: int
    ) -> None:
        """Replace `old`, which `read` has just returned, with `new`. They must span no other item
        of the key. `added_bytes` bounds the encoded size of the items that are only in `new`."""
        size, _, children = self.roots.get(key) or _EMPTY
        size += added_bytes
        if children or size > self._max_node_bytes or len(new) > self._max_leaf_items:
            length = self._sort_key_length
            if ends := sorted(item[:length] for item in old[:1] + old[-1:] + new[:1] + new[-1:]):
                self.replace(key, ends[0], _get_successor(ends[-1]), new)
            return
        if type(key) is not bytes:
            key = self._remove_spelling(key)
        if new:
            self.roots.put(key, (size, new, ()), size, added_bytes)
        else:
            self.roots.delete(key)

    def replace(self, key: bytes, low: Bound, high: Bound, items: tuple[Item, ...]) -> None:
        """Replace the key's items in [low, high) with `items`, which are sorted and lie in it."""
        if type(key) is not bytes:
            key = self._remove_spelling(key)
        root = self.roots.get(key) or _EMPTY
        nodes = self._update(key, root, low, high, items)
        if nodes is None:
            return
        if not nodes:
            self.roots.delete(key)
            return
        while len(nodes) > 1:
            children = nodes[0][2]
            nodes = self._split(
                *self._add_children(key, nodes, children[0][0] + 1 if children else 0)
            )
        node = nodes[0]
        while len(children := node[2]) == 1:
            node = self._get_node(children[0])
            self._put_node(key, children[0], None)
        self.roots.put(key, node, node[0], max(node[0] - root[0], 0))

    def get_changed_nodes(self) -> Iterable[tuple[bytes, Node | None, Node | None]]:
        """Return the key, the node at the last commit and the node now, of each dirty node."""
        roots, nodes, keys = self.roots, self.nodes, self._keys_by_node
        if not (isinstance(roots, EntryCache) and isinstance(nodes, EntryCache)) or keys is None:
            return []
        inner = [(keys[id], old, new) for id, old, new in nodes.get_changes()]
        changes = chain(roots.get_changes(), inner)
        if spelled := self._spelled_keys:
            return [(spelled.get(key, key), old, new) for key, old, new in changes]
        return changes

    def forget_changes(self) -> None:
        self._keys_by_node, self._spelled_keys = {}, {}

    def _remove_spelling(self, key: bytes) -> bytes:
        if self._keys_by_node is not None:
            self._spelled_keys[key] = key
        return bytes(key)

    def _put_node(self, key: bytes, node_id: bytes, node: Node | None, growth: int = 0) -> None:
        if self._keys_by_node is not None:
            self._keys_by_node[node_id] = key
        if node is None:
            self.nodes.delete(node_id)
        else:
            self.nodes.put(node_id, node, node[0], growth)

    def _update(
        self, key: bytes, node: Node, low: Bound, high: Bound, added: tuple[Item, ...]
    ) -> list[Node] | None:
        """Return the nodes that replace this one, or None if it is unchanged."""
        size, items, children = node
        if not children:
            items = items[: bisect_left(items, low)] + added + items[bisect_left(items, high) :]
            if added:
                size += len(_encode(added))
            if size <= self._max_node_bytes and len(items) <= self._max_leaf_items:
                return [(size, items, ())] if items else []
            return self._split(items, ())
        separators, is_changed = items, False
        # From the right, so that a change leaves the indexes yet to be visited valid.
        for index in reversed(_get_child_range(items, low, high)):
            first = bisect_left(added, items[index]) if index else 0
            added, own_items = added[:first], added[first:]
            child_id = children[index]
            child = self._get_node(child_id)
            nodes = self._update(key, child, low, high, own_items)
            if nodes is None:
                continue
            if len(nodes) == 1:
                self._put_node(key, child_id, nodes[0], max(nodes[0][0] - child[0], 0))
                continue
            # Both halves of a split get new ids: the old parent stays valid until it is replaced.
            self._put_node(key, child_id, None)
            bounds, ids = self._add_children(key, nodes, child_id[0])
            bounds = (items[index], *bounds[1:]) if ids else ()
            separators = separators[:index] + bounds + separators[index + 1 :]
            children, is_changed = children[:index] + ids + children[index + 1 :], True
        return self._split(separators, children) if is_changed else None

    def _split(self, items: tuple[Item, ...], children: tuple[bytes, ...]) -> list[Node]:
        if not items:
            return []
        size = _NODE_HEADER_BYTES + len(_encode((items, children)))
        max_items = MAX_NODE_ITEMS if children else self._max_leaf_items
        is_small = size <= self._max_node_bytes and len(items) <= max_items
        if is_small or len(items) < (4 if children else 2):
            return [(size, items, children)]
        middle = len(items) // 2
        left = self._split(items[:middle], children[:middle])
        return left + self._split(items[middle:], children[middle:])

    def _add_children(
        self, key: bytes, nodes: list[Node], height: int
    ) -> tuple[tuple[Bound, ...], tuple[bytes, ...]]:
        ids = tuple(bytes([height]) + os.urandom(12) for _ in nodes)
        for node_id, node in zip(ids, nodes, strict=True):
            self._put_node(key, node_id, node)
        return tuple(node[1][0][: self._sort_key_length] for node in nodes), ids

    def _scan(self, node: Node, low: Bound, high: Bound, reverse: bool) -> Iterator[Iterable[Item]]:
        _, items, children = node
        if not children:
            found = items[bisect_left(items, low) : bisect_left(items, high)]
            yield reversed(found) if reverse else found
            return
        indexes = _get_child_range(items, low, high)
        for index in reversed(indexes) if reverse else indexes:
            yield from self._scan(self._get_node(children[index]), low, high, reverse)

    def _get_node(self, node_id: bytes) -> Node:
        node = self.nodes.get(node_id)
        if node is not None:
            return node
        if isinstance(self.nodes, EntryCache):
            raise CorruptStateError(f"tree node {node_id.hex()} is missing from the local state")
        raise _MissingNodeError


class _MissingNodeError(Exception):
    """A commit replaced a node between a query's read of its parent and of the node."""


def _get_successor(sort_key: Bound) -> Bound:
    *first, last = sort_key
    return (*first, last + (1 if isinstance(last, int) else b"\x00"))


def _get_child_range(separators: tuple[Bound, ...], low: Bound, high: Bound) -> range:
    """The first separator is ignored: the first child has no lower bound."""
    return range(bisect_right(separators, low, 1) - 1, bisect_left(separators, high, 1))
