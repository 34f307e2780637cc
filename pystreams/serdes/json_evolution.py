"""Whether the stored values of one JSON type are read correctly as another."""

from typing import Any

import msgspec

from pystreams.serdes.base import StateType
from pystreams.serdes.json_pydantic import uses_pydantic

type Schema = dict[str, Any]

_ANNOTATIONS = {"default", "deprecated", "description", "discriminator", "examples", "title"}
_STRUCTURE = {"$defs", "additionalProperties", "items", "prefixItems", "properties", "required"}
_COMPARED_SEPARATELY = _STRUCTURE | {"const", "enum", "type"}
_SCHEMAS_BY_NAME = ("$defs", "properties")


def derive_json_schema(annotation: Any) -> Schema:
    if not uses_pydantic(annotation):
        return msgspec.json.schema(annotation)
    import pydantic

    return pydantic.TypeAdapter(annotation).json_schema()


def build_state_type(annotation: Any, version: int) -> StateType:
    try:
        schema = derive_json_schema(Any if annotation is None else annotation)
    except Exception:  # such as a Pydantic field with a custom validator function
        return StateType(version, None)
    # Through JSON, so that it equals what the manifest gives back.
    return StateType(version, msgspec.json.decode(msgspec.json.encode(_strip_annotations(schema))))


def find_incompatibility(
    old: StateType, new: StateType, path: str, *, is_exact: bool
) -> str | None:
    """Return why values stored as `old` would be refused or misread by `new`, or None.

    `path` names the whole value. With `is_exact`, as for keys, no field may be added or removed.
    """
    if new.version != old.version:
        is_older = new.version < old.version
        return f"its version went from {old.version} back to {new.version}" if is_older else None
    if old.schema is None or new.schema is None:
        return None
    return _Comparison(old.schema, new.schema, is_exact).compare(old.schema, new.schema, path)


class _Comparison:
    def __init__(self, old_root: Schema, new_root: Schema, is_exact: bool) -> None:
        self._is_exact = is_exact
        self._old_root, self._new_root = old_root, new_root
        self._results: dict[tuple[int, int], str | None] = {}

    def compare(self, old: Any, new: Any, path: str) -> str | None:
        pair = (id(old), id(new))
        if pair not in self._results:
            self._results[pair] = None  # a recursive type is compatible if the rest of it is
            self._results[pair] = self._compare_unions(old, new, path)
        return self._results[pair]

    def _compare_unions(self, old: Any, new: Any, path: str) -> str | None:
        readers = _list_branches(new, self._new_root)
        for writer in _list_branches(old, self._old_root):
            reasons = [self._compare_branches(writer, reader, path) for reader in readers]
            if all(reasons):
                return max(filter(None, reasons), key=len, default=f"{path} is no longer allowed")
        return None

    def _compare_branches(self, old: Schema, new: Schema, path: str) -> str | None:
        old_type, new_type = old.get("type"), new.get("type")
        old_values, new_values = _list_values(old), _list_values(new)
        if old_values is not None and old_type is None:  # msgspec gives an enum no type
            kinds = {"string" if isinstance(value, str) else "integer" for value in old_values}
            old_type = kinds.pop() if len(kinds) == 1 else None
        if new_values is not None:
            if old_values is None or any(value not in new_values for value in old_values):
                return f"{path} allows fewer values"
        elif new_type not in (None, old_type) and (old_type, new_type) != ("integer", "number"):
            return f"{path} changed from {old_type or 'any JSON'} to {new_type}"
        for keyword in sorted(new.keys() - _COMPARED_SEPARATELY):
            if old.get(keyword) != new[keyword]:
                return f"{path} has a new constraint, {keyword}={new[keyword]!r}"
        if new_type == "array":
            return self._compare_items(old, new, path)
        return self._compare_fields(old, new, path) if new_type == "object" else None

    def _compare_items(self, old: Schema, new: Schema, path: str) -> str | None:
        old_items, new_items = (
            [*s.get("prefixItems", ()), s.get("items", True)] for s in (old, new)
        )
        for index in range(max(len(old_items), len(new_items))):
            pair = (items[min(index, len(items) - 1)] for items in (old_items, new_items))
            if reason := self.compare(next(pair), next(pair), f"{path}[{index}]"):
                return reason
        return None

    def _compare_fields(self, old: Schema, new: Schema, path: str) -> str | None:
        old_fields, new_fields = old.get("properties"), new.get("properties")
        new_extras = new.get("additionalProperties", True)
        if old_fields is None:
            if new_fields is not None:
                return f"{path} changed from a dict to a class"
            return self.compare(old.get("additionalProperties", True), new_extras, f"{path}.*")
        for name in new.get("required", ()):
            if name not in old.get("required", ()):
                return f"{path}.{name} is now required"
        new_fields = new_fields or {}
        removed, added = (
            old_fields.keys() - new_fields.keys(),
            new_fields.keys() - old_fields.keys(),
        )
        if removed and added:
            return f"{path}.{min(removed)} is gone and {path}.{min(added)} is new, as in a rename"
        if self._is_exact and (removed or added):
            return f"{path}.{min(removed or added)} is {'gone' if removed else 'new'}"
        for name, field in old_fields.items():
            if reason := self.compare(field, new_fields.get(name, new_extras), f"{path}.{name}"):
                return reason
        return None


def _list_branches(schema: Schema | bool, root: Schema) -> list[Schema]:
    if isinstance(schema, bool):
        return [{}] if schema else []
    if reference := schema.get("$ref"):
        return _list_branches(root["$defs"][reference.removeprefix("#/$defs/")], root)
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return [each for branch in branches for each in _list_branches(branch, root)]
    return [schema]


def _list_values(schema: Schema) -> list[Any] | None:
    return [schema["const"]] if "const" in schema else schema.get("enum")


def _strip_annotations(schema: Any) -> Any:
    """Remove docstrings and defaults, which say nothing of stored values and may be secret."""
    if isinstance(schema, list):
        return [_strip_annotations(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        keyword: {name: _strip_annotations(each) for name, each in value.items()}
        if keyword in _SCHEMAS_BY_NAME
        else _strip_annotations(value)
        for keyword, value in schema.items()
        if keyword not in _ANNOTATIONS
    }
