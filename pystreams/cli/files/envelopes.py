"""Rows that describe a whole record, as `consume`, kcat and Kafka Connect sinks write them."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec

from pystreams.cli.files.encoders.base import parse_json, to_bytes, to_json
from pystreams.cli.files.input_file import abbreviate
from pystreams.record import Headers

# Lenses' Connect sinks nest the metadata, and Spark's Kafka source adds timestampType.
RECORD_FIELDS = frozenset(
    {"key", "value", "timestamp", "headers", "topic", "partition", "offset"}
    | {"metadata", "timestampType"}
)
_KCAT_FIELDS = frozenset({"key", "payload"})


class PrintedText(str):
    """A key or value as a console consumer printed it, which the topic's encoder parses."""

    __slots__ = ()


class Envelope(NamedTuple):
    """`key` and `value` are serialized bytes, `PrintedText`, or parsed content to encode."""

    key: Any
    value: Any
    timestamp: Any = msgspec.UNSET  # None is an error: the row has the field, but it is empty
    headers: Any = None
    topic: Any = None
    partition: Any = None
    offset: Any = None


def has_record_fields(names: Iterable[str]) -> bool:
    """Return True if a row with these fields is a record, and not the value of one."""
    fields = set(names)
    if not ("value" in fields and fields <= RECORD_FIELDS):
        return False
    if "metadata" in fields:
        return {"key", "headers"} <= fields
    return "key" in fields or ("offset" in fields and len(fields) > 2)


def detect_envelope(row: Any) -> Callable[[Any], Envelope] | None:
    """Return the parser for rows like this one, or None if the row is a plain value."""
    if not isinstance(row, dict):
        return None
    if row.keys() >= _KCAT_FIELDS and ("tstype" in row or {"offset", "broker"} <= row.keys()):
        return _parse_kcat_envelope
    return parse_record_envelope if has_record_fields(row) else None


def parse_record_envelope(row: Any) -> Envelope:
    if not (isinstance(row, dict) and "value" in row):
        raise ValueError(f"there is no field 'value' in {abbreviate(row)}")
    if not row.keys() <= RECORD_FIELDS:
        raise ValueError(f"a record has no field {abbreviate(min(row.keys() - RECORD_FIELDS))}")
    if isinstance(row.get("metadata"), dict):
        row = row["metadata"] | row
    get = row.get
    position = get("topic"), get("partition"), get("offset")
    return Envelope(
        get("key"), row["value"], get("timestamp", msgspec.UNSET), get("headers"), *position
    )


def _parse_kcat_envelope(row: Any) -> Envelope:
    if not (isinstance(row, dict) and row.keys() >= _KCAT_FIELDS):
        raise ValueError(f"{abbreviate(row)} is not a record from kcat -J, as the first row is")
    if problem := row.get("key_error") or row.get("payload_error"):
        raise ValueError(f"kcat could not decode this record: {abbreviate(problem)}")
    key, value = (
        _parse_kcat_field(row[name], is_decoded=schema_id in row)
        for name, schema_id in (("key", "key_schema_id"), ("payload", "value_schema_id"))
    )
    timestamp = msgspec.UNSET if row.get("tstype") == "unknown" else row.get("ts", msgspec.UNSET)
    position = row.get("topic"), row.get("partition"), row.get("offset")
    return Envelope(key, value, timestamp, row.get("headers"), *position)


def _parse_kcat_field(content: Any, *, is_decoded: bool) -> Any:
    """kcat writes the serialized bytes as a string, unless it has decoded them as Avro."""
    if is_decoded:
        return PrintedText(to_json(content).decode())
    return content.encode() if isinstance(content, str) else content


def parse_headers(headers: Any) -> Headers:
    """Accept pairs, kcat's flat list, Connect's key and value objects, or an object by name."""
    if isinstance(headers, str) and headers.startswith(("[", "{")):  # a CSV cell
        headers = parse_json(headers)
    if isinstance(headers, dict):  # kcat lists the values of a repeated header
        headers = [
            (name, value)
            for name, values in headers.items()
            for value in (values if isinstance(values, list) else [values])
        ]
    elif not isinstance(headers, list):
        raise ValueError(f"the headers must be a list or an object, not {abbreviate(headers)}")
    elif headers and isinstance(headers[0], str) and len(headers) % 2 == 0:
        headers = list(zip(headers[::2], headers[1::2], strict=True))
    return list(map(_parse_header, headers))


def _parse_header(header: Any) -> tuple[str, bytes | None]:
    match header:
        case [str(name), value] | {"key": str(name), "value": value}:
            is_json = isinstance(value, list | dict) and list(value) != ["base64"]
            return name, None if value is None else to_json(value) if is_json else to_bytes(value)
    raise ValueError(f"a header must have a name and a value, unlike {abbreviate(header)}")
