"""JSON, untyped or typed."""

import builtins
from collections.abc import Callable
from functools import partial
from types import UnionType
from typing import TYPE_CHECKING, Any, TypeAliasType, overload

import msgspec
from msgspec import inspect

from pystreams.errors import ConfigError, SerializationError
from pystreams.serdes.avro.values import AvroList, AvroRecord, TaggedScalar, untag_scalar
from pystreams.serdes.base import BuiltinSerde, Codec, SerdeTarget, StateType
from pystreams.serdes.json_checks import (
    Location,
    find_difference,
    find_non_finite,
    find_non_plain,
    find_part,
    format_path,
    infer_annotation,
)
from pystreams.serdes.json_defaults import add_defaults, walk_types
from pystreams.serdes.json_evolution import build_state_type
from pystreams.serdes.json_keys import canonicalize_typed, canonicalize_untyped
from pystreams.serdes.json_pydantic import PydanticJson, uses_pydantic
from pystreams.serdes.json_versions import MAX_VERSION, Migrate, add_version
from pystreams.serdes.numpy_scalars import convert_numpy_scalar

if TYPE_CHECKING:
    from typing import _SpecialForm

# Annotations that are not classes, from which a type checker cannot infer the value's type.
type OtherType = UnionType | TypeAliasType | _SpecialForm | None


class Json[T = Any](BuiltinSerde[T]):
    """JSON, as dicts and lists or as a validated type.

    Args:
        type: Any type that msgspec or Pydantic can validate, such as a dataclass.
        version: Increase it to change the type of stored values incompatibly. Keys and users'
            topics have no version.
        migrate: Required if `version` is above 1. Takes a stored value as plain JSON and that
            value's version, and returns plain JSON of the new type.

    Raises:
        ConfigError: If `type` is unsupported, `version` is not from 1 to 65,535, or `migrate` does
            not match `version`.

    Examples:
        >>> serdes.Json().serialize({"total": 3}, "orders")
        b'{"total":3}'
        >>> serdes.Json(type=set[int]).deserialize(b"[1, 1]", "orders")
        {1}
    """

    format = "json"

    @overload
    def __init__(
        self, type: builtins.type[T], *, version: int = 1, migrate: Migrate | None = None
    ) -> None: ...

    @overload
    def __init__(
        self: Json[Any], type: OtherType = None, *, version: int = 1, migrate: Migrate | None = None
    ) -> None: ...

    def __init__(
        self, type: Any = None, *, version: int = 1, migrate: Migrate | None = None
    ) -> None:
        if not isinstance(version, int) or not 1 <= version <= MAX_VERSION:
            raise ConfigError(f"version must be from 1 to {MAX_VERSION}, not {version!r}")
        if (version > 1) != callable(migrate):
            raise ConfigError(
                "migrate=(stored JSON, its version) is needed for a version above 1, and only then"
            )
        self.type: Any = type
        self.version, self.migrate = version, migrate
        self._encode: Callable[[Any], bytes]
        self._decode: Callable[[bytes], Any]
        if uses_pydantic(type):
            adapter = PydanticJson(type)
            self._encode = _make_encoder(adapter.encode, adapter.find_non_finite)
            self._decode = adapter.decode
        else:
            self._encode = _make_encoder(_encode_unchecked, find_non_finite)
            self._decode = make_decoder(Any if type is None else type)
        self._canonicalize: Callable[[bytes], bytes] = canonicalize_untyped
        if type not in (None, Any, str, int):
            self._canonicalize = partial(canonicalize_typed, self._encode, self._decode)

    @property
    def state_type(self) -> StateType:
        return build_state_type(self.type, self.version)

    def codec(self, topic: str, *, is_key: bool, target: SerdeTarget) -> Codec:
        encode = self._encode
        if target != "topic":
            encode = _encode_untyped_exactly if self.type is None else self._encode_typed_exactly
        codec = Codec(encode, self._decode, canonicalize=self._canonicalize if is_key else None)
        if self.migrate and target != "topic" and not is_key:
            return add_version(codec, self.version, self.migrate)
        return codec

    def _encode_typed_exactly(self, value: Any) -> bytes:
        value = convert_numpy_scalar(value)
        data = self._encode(value)
        try:
            decoded = self._decode(data)
        except (msgspec.ValidationError, SerializationError) as error:
            raise SerializationError(
                f"a {type(value).__name__} does not fit {self!r}: {error}; "
                "pass a serde with the value's own type"
            ) from error
        value_type = type(value)
        is_same_type = (
            type(decoded) is value_type
            or value_type in (int, AvroRecord, AvroList)
            or isinstance(value, TaggedScalar)
        )
        if not is_same_type or (decoded != value and _defines_equality(value_type)):
            path, part = find_difference(value, decoded)
            raise SerializationError(
                f"{format_path(path)}a {type(part).__name__} would come back changed from "
                f"{self!r}; pass serdes.Json(type=...) with the exact type of every part of it"
            )
        return data

    def __repr__(self) -> str:
        if self.type is None:
            return "Json()"
        return f"Json(type={self.type.__name__ if isinstance(self.type, type) else self.type})"


class _UnsupportedTypeError(TypeError):
    def __init__(self, part: object) -> None:
        self.part = part


def _encode_unsupported(part: object) -> object:
    if isinstance(part, TaggedScalar):
        return untag_scalar(part)
    if (scalar := convert_numpy_scalar(part)) is not part:
        return scalar
    raise _UnsupportedTypeError(part)


_encode_unchecked = msgspec.json.Encoder(enc_hook=_encode_unsupported).encode


def _defines_equality(value_type: type) -> bool:
    equals: object = value_type.__eq__
    return equals is not object.__eq__


def make_decoder(annotation: Any) -> Callable[[bytes], Any]:
    try:
        # msgspec finds a non-ASCII field of a dataclass or TypedDict only if Python has cached the
        # name's UTF-8 form, which encoding it does.
        nodes = list(walk_types(inspect.type_info(annotation), set()))
        _encode_unchecked([node.encode_name for node in nodes if isinstance(node, inspect.Field)])
        return add_defaults(msgspec.json.Decoder(annotation).decode, nodes)
    except (NameError, TypeError) as error:
        raise ConfigError(
            f"cannot use type={annotation!r} for JSON: {error}. Each name in its annotations "
            "must be defined by now, and not hidden by a field: for `date: date` in a Struct, "
            "write `date: datetime.date`"
        ) from error


def _make_encoder(
    encode_unchecked: Callable[[Any], bytes], find_non_finite: Callable[[Any], Location | None]
) -> Callable[[Any], bytes]:
    def encode(value: Any) -> bytes:
        try:
            data = encode_unchecked(value)
        except _UnsupportedTypeError as error:
            path, part = find_part(value, error.part) or ((), error.part)
            raise TypeError(f"{format_path(path)}{_describe_unsupported(part)}") from None
        # NaN and infinity are written as null, so a value without one needs no check.
        # A search for one byte (0x6C is "l") is several times as quick, and `rfind` beats `in`.
        if 0x6C in data and data.rfind(b"null") >= 0 and (found := find_non_finite(value)):
            raise _make_non_finite_error(*found)
        return data

    return encode


def _encode_untyped_exactly(value: Any) -> bytes:
    if type(value) is not int and type(value) is not str and (found := find_non_plain(value)):
        path, part = found
        if type(part) is float:
            raise _make_non_finite_error(path, part)
        is_dict = type(part) in (dict, AvroRecord)
        description = "dict whose keys are not strings" if is_dict else _get_type_name(part)
        raise SerializationError(
            f"{format_path(path)}a {description} would come back changed from plain JSON; "
            f"use dicts, lists, strings and numbers, or {_suggest_serde(value)}"
        )
    return _encode_unchecked(value)


def _suggest_serde(value: Any) -> str:
    """A type is suggested only if it has been tried on `value`."""
    try:
        annotation, text = infer_annotation(value)
        Json(annotation)._encode_typed_exactly(value)
    except Exception:
        return "give the operator that makes it value_serde=serdes.Json(type=...) or another serde"
    return (
        f"give the operator that makes it value_serde=serdes.Json(type={text}) "
        "(key_serde= for a key)"
    )


def _make_non_finite_error(path: tuple[Any, ...], number: float) -> SerializationError:
    return SerializationError(
        f"{format_path(path)}JSON cannot hold {number}; replace it with None or a string, "
        "or use serdes.Double() or serdes.Avro"
    )


def _describe_unsupported(part: object) -> str:
    remedy = "call its tolist()" if hasattr(part, "tolist") else "convert it first"
    return f"JSON has no type for a {_get_type_name(part)}; {remedy}"


def _get_type_name(value: object) -> str:
    name = type(value).__name__
    return f"numpy.{name}" if type(value).__module__ == "numpy" else name
