"""Keys and values as the fields of a row."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from pystreams.record import Windowed
from pystreams.serdes.avro.values import TaggedScalar, untag_scalar
from pystreams.serdes.base import BuiltinSerde, Codec, SerdeTarget
from pystreams.serdes.numpy_scalars import convert_numpy_scalar

type Row = dict[str, Any]

WINDOW_COLUMNS = ("window_start", "window_end")


class RowSerde(BuiltinSerde):
    """Carries values through the sink's topic, as MessagePack. Decimals, dates and UUIDs become
    strings there, which the columns' converters parse."""

    format = "sql row"

    def codec(self, topic: str, *, is_key: bool, target: SerdeTarget) -> Codec:
        encode = msgspec.msgpack.Encoder(enc_hook=_convert_unsupported).encode

        def encode_row(value: Any) -> bytes:
            fields = value if type(value) is dict else get_fields(value)
            return encode(value if fields is None else fields)

        return Codec(encode_row, msgspec.msgpack.Decoder().decode)


def get_fields(value: Any) -> Mapping[str, Any] | None:
    """Return the named fields of a key or value, or None if it is a scalar."""
    if isinstance(value, str | int | float):
        return None
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    for method in ("_asdict", "model_dump"):  # a named tuple, or a Pydantic model
        if hasattr(value, method):
            return dict(getattr(value, method)())
    return None


def build_key_row(key: Any, key_columns: Sequence[str]) -> Row:
    """Raise `ValueError` unless `key` has a value for each of `key_columns`, and for no other."""
    row: Row = {}
    if isinstance(key, Windowed):
        row = dict(zip(WINDOW_COLUMNS, key[1:], strict=True))
        key, key_columns = key.key, [name for name in key_columns if name not in WINDOW_COLUMNS]
    fields = get_fields(key)
    if fields is None:
        if len(key_columns) != 1:
            raise ValueError(
                f"a key of type {type(key).__name__} fills one column, not {list(key_columns)}: "
                "use a dict or a dataclass as the key"
            )
        fields = {key_columns[0]: key}
    elif fields.keys() != set(key_columns):
        raise ValueError(f"the key has the fields {list(fields)}, but key_columns is {key_columns}")
    for name, value in fields.items():
        if value is None:
            raise ValueError(f"key column {name!r} would be NULL")
        row[name] = untag_scalar(value)
    return row


def _convert_unsupported(value: object) -> object:
    if isinstance(value, TaggedScalar):
        return untag_scalar(value)
    if (scalar := convert_numpy_scalar(value)) is not value:
        return scalar
    if (fields := get_fields(value)) is not None:
        return fields
    raise ValueError(f"SQL has no type for a {type(value).__name__}: convert it first")
