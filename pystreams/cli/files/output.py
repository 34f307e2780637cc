"""Records as JSON Lines, in a form that `--input` and `produce` read back."""

import base64
import sys
from collections.abc import Callable
from typing import Any, BinaryIO

import msgspec

from pystreams.record import Headers, Windowed
from pystreams.serdes import Json, Serde
from pystreams.serdes.avro.values import TaggedScalar, untag_scalar
from pystreams.serdes.base import BuiltinSerde, Codec, SerdeTarget, get_codec
from pystreams.serdes.json_display import replace_non_finite


class OutputRecord(msgspec.Struct, omit_defaults=True, gc=False):
    topic: str | None = None
    key: Any = msgspec.UNSET  # so that a null is written
    value: Any = msgspec.UNSET
    timestamp: int | None = None
    headers: list[tuple[str, Any]] | None = None
    partition: int | None = None
    offset: int | None = None


def _encode_unknown_type(value: Any) -> Any:
    if isinstance(value, TaggedScalar):
        return untag_scalar(value)
    if hasattr(value, "model_dump"):  # Pydantic
        return value.model_dump(mode="json", by_alias=True)
    if hasattr(value, "DESCRIPTOR"):
        from google.protobuf import json_format

        return json_format.MessageToDict(value, preserving_proto_field_name=True)
    return getattr(value, "__dict__", None) or repr(value)


_encode_lines = msgspec.json.Encoder(enc_hook=_encode_unknown_type).encode_lines
_decode_exactly = msgspec.json.Decoder(float_hook=msgspec.Raw).decode


def _replace_non_finite_fields(line: OutputRecord) -> OutputRecord:
    """A `Raw` is JSON already."""
    changes = {
        name: replace_non_finite(value, _encode_unknown_type)
        for name, value in (("key", line.key), ("value", line.value))
        if not isinstance(value, msgspec.Raw | msgspec.UnsetType)
    }
    return msgspec.structs.replace(line, **changes)


def write_records(lines: list[OutputRecord], file: BinaryIO | None = None) -> None:
    """Write to `file`, or to standard output after flushing what the app has printed."""
    data = _encode_lines(lines)
    if data.count(b"null") > sum([(line.key is None) + (line.value is None) for line in lines]):
        lines = list(map(_replace_non_finite_fields, lines))
        data = _encode_lines(lines)
    if data.count(b"\n") > len(lines):  # a `Raw` holds pretty-printed JSON
        compact = (msgspec.json.format(_encode_lines([line]), indent=-1) for line in lines)
        data = b"\n".join(compact) + b"\n"
    if file is None and sys.stdout.isatty():  # the progress display intercepts only text
        sys.stdout.write(data.decode())
        return
    sys.stdout.flush()
    file = file or sys.stdout.buffer
    file.write(data)
    file.flush()


def to_json_value(value: Any) -> Any:
    if type(value) is Windowed:
        return {"key": to_json_value(value.key), "start": value.start, "end": value.end}
    if type(value) is bytes:
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    return value


def create_json_converter(serde: Serde) -> Callable[[Any], Any]:
    """Return `to_json_value` for the values of `serde`. A typed `Json` serde encodes them itself,
    so that it can read the output back."""
    if type(serde) is not Json or serde.type is None:
        return to_json_value
    encode = get_codec(serde, "", is_key=False).encode
    return lambda value: None if value is None else _convert_json(encode(value), value)


class _ExactJson(BuiltinSerde):
    format = "json"

    def __init__(self, serde: Serde) -> None:
        self._serde = serde

    def codec(self, topic: str, *, is_key: bool, target: SerdeTarget) -> Codec:
        codec = get_codec(self._serde, topic, is_key=is_key, target=target)
        return codec._replace(decode=lambda data: _convert_json(data, codec.decode(data)))


def create_output_serde(serde: Serde) -> Serde:
    """Return a serde that validates as `serde` does. If that is `Json`, it decodes to a `Raw` with
    all of the record's digits and fields."""
    return _ExactJson(serde) if type(serde) is Json else serde


def _convert_json(data: bytes, decoded: Any) -> Any:
    try:
        return msgspec.Raw(msgspec.json.encode(_decode_exactly(data)))
    except ValueError:  # Pydantic accepts NaN, and msgspec invalid UTF-8 in a field that it skips
        return decoded


def headers_to_json(headers: Headers) -> list[tuple[str, Any]] | None:
    return [(name, to_json_value(value)) for name, value in headers] or None
