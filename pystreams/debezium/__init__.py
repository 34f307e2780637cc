"""Rows from Debezium's change events, in Avro or in JSON with `schema` and `payload`."""

from typing import Any

from pystreams.debezium.connect_json import load_connect_schema
from pystreams.debezium.converters import compile_converter
from pystreams.errors import SerializationError
from pystreams.serdes.avro.schema import AvroSchema
from pystreams.serdes.avro.values import attach_schema, get_attached_schema

__all__ = ["unwrap", "unwrap_key"]

_UNAVAILABLE_VALUES = ("__debezium_unavailable_value", b"__debezium_unavailable_value")


def unwrap(event: Any) -> Any:
    """Return the row after the change, or None for a delete or a tombstone.

    The row is an `AvroRecord` whose `schema` is that of the table's rows, with decimals, dates and
    times decoded. From JSON without a schema, it is the plain dict.

    Args:
        event: A value that `serdes.Avro` without a schema, or `serdes.Json()`, has read.

    Raises:
        SerializationError: For a truncate, for a row with a column that the database did not send,
            and for a value that is not a change event.

    Examples:
        >>> debezium.unwrap({"op": "u", "before": None, "after": {"id": 1, "name": "Ada"}})
        {'id': 1, 'name': 'Ada'}
    """
    payload, connect_schema = _split_event(event)
    if payload is None:
        return None
    if not isinstance(payload, dict) or "op" not in payload:
        raise SerializationError(
            "the value is no Debezium change event, as it has no field 'op': if the connector "
            "uses ExtractNewRecordState, read the topic without unwrap"
        )
    if payload["op"] == "d":
        return None
    if payload["op"] not in ("c", "r", "u") or not isinstance(payload.get("after"), dict):
        raise SerializationError(
            f"a change event with op={payload['op']!r} has no row: filter it out first. "
            "A truncate ('t') names no keys, so it cannot delete a table's rows"
        )
    if connect_schema:
        fields = {field["field"]: field for field in connect_schema["fields"]}
        row = _convert_row(payload["after"], load_connect_schema(fields["after"]), is_json=True)
    else:
        envelope = get_attached_schema(payload)
        after = (f.schema for f in (envelope.fields if envelope else ()) if f.name == "after")
        row = _convert_row(payload["after"], next(after, None), is_json=False)
    for column, value in row.items():
        if type(value) in (str, bytes) and value in _UNAVAILABLE_VALUES:
            raise SerializationError(
                f"the change event omits the value of column {column!r}, which is stored out of "
                "line: set REPLICA IDENTITY FULL on the source table"
            )
    return row


def unwrap_key(key: Any) -> Any:
    """Return the primary key's columns, decoded as by `unwrap`, or None if there is no key.

    Args:
        key: A change event's decoded key.
    """
    payload, connect_schema = _split_event(key)
    if payload is None:
        return None
    if connect_schema:
        return _convert_row(payload, load_connect_schema(connect_schema), is_json=True)
    return _convert_row(payload, get_attached_schema(payload), is_json=False)


def _split_event(event: Any) -> tuple[Any, Any]:
    if type(event) is dict and event.keys() == {"schema", "payload"}:
        return event["payload"], event["schema"]
    return event, None


def _convert_row(row: Any, schema: AvroSchema | None, *, is_json: bool) -> Any:
    if schema is None:
        return row
    record = next(branch for branch in schema.branches if branch.type != "null")
    row_schema, convert = compile_converter(record, is_json)
    return attach_schema(row_schema, convert(row))
