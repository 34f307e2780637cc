"""Connected components."""

from collections.abc import Iterable, Sequence


def find_components(items: Sequence[str], links: Iterable[Iterable[str]]) -> list[list[str]]:
    """Group the items that are linked, directly or not. Their order is kept."""
    parent = {item: item for item in items}

    def find_root(item: str) -> str:
        while parent[item] != item:
            parent[item] = parent[parent[item]]
            item = parent[item]
        return item

    for link in links:
        roots = [find_root(item) for item in link]
        for root in roots:
            parent[root] = roots[0]
    groups: dict[str, list[str]] = {}
    for item in items:
        groups.setdefault(find_root(item), []).append(item)
    return list(groups.values())
