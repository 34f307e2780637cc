"""`FieldEncoder`, and the scalar conversions that encoders share."""

import base64
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import msgspec

from pystreams.cli.files.input_file import abbreviate
from pystreams.serdes import Serde
from pystreams.serdes.base import BuiltinSerde, Codec, SerdeTarget, get_codec
from pystreams.serdes.json_display import NON_FINITE_NUMBERS

to_json = msgspec.json.Encoder(decimal_format="number").encode


def parse_fraction(text: str) -> Decimal:
    """The result stays a float in JSON: as a plain Decimal, 1.5E1 would be written as 15."""
    number = Decimal(text)
    return Decimal(f"{number}.0") if str(number).lstrip("-").isdigit() else number


_decode_json = msgspec.json.Decoder(float_hook=parse_fraction).decode


def parse_json(text: str | bytes) -> Any:
    """Fractions are parsed as Decimal, so that encoding them again loses no digits."""
    try:
        return _decode_json(str(text) if isinstance(text, str) else text)
    except msgspec.DecodeError as error:
        raise ValueError(f"{abbreviate(text)} is not valid JSON ({error})") from None


@dataclass(frozen=True)
class FieldEncoder:
    """Encodes the keys or the values of one topic."""

    encode: Callable[[Any], bytes]  # raises ValueError or TypeError
    scalar_type: str | None = None  # the CSV column type of a whole key or value
    column_types: Mapping[str, str] = field(default_factory=dict)  # by field; "" if it is inferred
    is_closed: bool = False  # the schema rejects fields that are not in column_types
    uses_decimals: bool = False  # parse fractions as Decimal
    # Encodes the text that a console consumer printed. By default that is the bytes themselves.
    encode_printed: Callable[[str], bytes] = str.encode


class PreEncoded(BuiltinSerde):
    """For bytes from a `FieldEncoder`. Keys are partitioned as `serde` partitions them."""

    format = "bytes"

    def __init__(self, serde: Serde) -> None:
        self._serde = serde

    def codec(self, topic: str, *, is_key: bool, target: SerdeTarget) -> Codec:
        return Codec(
            bytes, bytes, None, get_codec(self._serde, topic, is_key=is_key).get_partition_key
        )


def to_bytes(value: Any) -> bytes:
    """Bytes are written as text where they are UTF-8, and otherwise as {"base64": ...}."""
    if isinstance(value, dict) and value.keys() == {"base64"}:
        return base64.b64decode(value["base64"], validate=True)
    return value if isinstance(value, bytes) else to_text(value).encode()


def to_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, dict | list):
        raise ValueError(
            f"the serde takes text, not {abbreviate(value)}: pick a field with --value-field, or "
            "read lines with --format text, or key-tab-value lines with --format console"
        )
    return to_json(normalize_integer(value)).decode().strip('"')


def normalize_integer(value: Any) -> Any:
    """Spreadsheets and data frames write the id 12 as 12.0."""
    is_integer = (
        isinstance(value, float | Decimal) and -(2**53) < value < 2**53 and value == int(value)
    )
    return int(value) if is_integer else value


def to_number(value: Any) -> Any:
    if isinstance(value, str):
        if value in NON_FINITE_NUMBERS:
            return NON_FINITE_NUMBERS[value]
        with suppress(msgspec.DecodeError):
            value = msgspec.json.decode(value)
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise ValueError(f"the serde takes a number, not {abbreviate(value)}")
    return value
