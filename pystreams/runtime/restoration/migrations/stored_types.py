"""Format 1 recorded no types, so the migration checks typed JSON serdes against the stored data."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from pystreams.errors import StateError, UpgradeError
from pystreams.serdes.base import Serde, SerdeTarget, get_codec, get_state_type


def is_typed(serde: Serde) -> bool:
    return bool((state_type := get_state_type(serde)) and state_type.schema)


def bind_type_check(
    serde: Serde, topic: str, target: SerdeTarget, *, is_key: bool
) -> Callable[[bytes | None], None]:
    """Return a function that raises `UpgradeError` if `serde` would misread stored bytes."""
    if not is_typed(serde):
        return lambda data: None
    encode, decode = get_codec(serde, topic, is_key=is_key, target=target)[:2]

    def find_problem(data: bytes) -> str | None:
        try:
            rewritten = encode(value := decode(data))
        except (StateError, TypeError, ValueError) as error:
            return str(error)
        if rewritten == data:
            return None
        try:
            old, new = msgspec.json.decode(data), msgspec.json.decode(rewritten)
        except msgspec.DecodeError:  # it has a version, so `migrate` has converted it
            return None
        if not is_key:
            _add_omitted_fields(new, value)
        return _compare_fields(old, new, "key" if is_key else "value", is_key=is_key)

    def check_type(data: bytes | None) -> None:
        if data is not None and (problem := find_problem(data)):
            remedy = "" if is_key else ", or give the serde version=2 and migrate="
            raise UpgradeError(
                f"{serde!r} would misread the {'keys' if is_key else 'values'} in {topic!r}: "
                f"{problem}. Use the type that wrote them{remedy}. Nothing has been migrated"
            )

    return check_type


def _add_omitted_fields(tree: Any, value: Any) -> None:
    """Add the fields that `omit_defaults` has left out of `tree`, which is `value` as JSON."""
    pairs: Iterable[tuple[Any, Any]] = ()
    if type(tree) is dict and isinstance(value, msgspec.Struct):
        fields = msgspec.structs.fields(value)
        pairs = [(tree.setdefault(f.encode_name), getattr(value, f.name)) for f in fields]
    elif type(tree) is dict and dataclasses.is_dataclass(value):
        pairs = [(part, getattr(value, name, None)) for name, part in tree.items()]
    elif type(tree) is dict and isinstance(value, dict):
        pairs = zip(tree.values(), value.values(), strict=False)
    elif type(tree) is list and isinstance(value, list | tuple):
        pairs = zip(tree, value, strict=False)
    for pair in pairs:
        _add_omitted_fields(*pair)


def _compare_fields(old: Any, new: Any, path: str, *, is_key: bool) -> str | None:
    """A field that is dropped while another gets its default is taken to have been renamed.
    A key must not lose any field, or different keys would become equal."""
    children: list[tuple[str, Any, Any]] = []
    if type(old) is type(new) is dict:
        removed, added = sorted(old.keys() - new.keys()), sorted(new.keys() - old.keys())
        if removed and (added or is_key):
            changes = [f"{path}.{name} is gone" for name in removed[:1]]
            return " and ".join(changes + [f"{path}.{name} is new" for name in added[:1]])
        children = [(f"{path}.{name}", old[name], new[name]) for name in old if name in new]
    elif type(old) is type(new) is list:
        children = [(f"{path}[]", *pair) for pair in zip(old, new, strict=False)]
    problems = (_compare_fields(a, b, child, is_key=is_key) for child, a, b in children)
    return next(filter(None, problems), None)
