from base64 import b64encode
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

from pystreams import debezium, serdes
from pystreams.errors import SerializationError

VARIABLE_SCALE = {
    "type": "struct",
    "name": "io.debezium.data.VariableScaleDecimal",
    "fields": [{"field": "scale", "type": "int32"}, {"field": "value", "type": "bytes"}],
}
DECIMAL = {
    "type": "bytes",
    "name": "org.apache.kafka.connect.data.Decimal",
    "parameters": {"scale": "2", "connect.decimal.precision": "10"},
}
POINT = {"type": "struct", "name": "geo.Point", "fields": [{"field": "x", "type": "double"}]}
NOON = datetime(2026, 3, 4, 12)
NOON_MS = 1_772_625_600_000
TIMES = [
    ("int32", "io.debezium.time.Date", 20516, date(2026, 3, 4)),
    ("int64", "io.debezium.time.MicroTime", 60_000_001, time(0, 1, 0, 1)),
    ("int64", "io.debezium.time.Timestamp", NOON_MS, NOON),
    ("int64", "io.debezium.time.MicroTimestamp", NOON_MS * 1000, NOON),
    ("int64", "io.debezium.time.NanoTimestamp", NOON_MS * 10**6 + 999, NOON),
    ("int64", "org.apache.kafka.connect.data.Timestamp", NOON_MS, NOON.replace(tzinfo=UTC)),
]


def create_json_event(column, value, op="c"):
    fields = [column | {"field": name, "optional": True} for name in ("a", "b", "c")]
    row = {"type": "struct", "name": "my-db.2024.Value", "optional": True, "fields": fields}
    schema = {"type": "struct", "fields": [row | {"field": "after"}]}
    return {"schema": schema, "payload": {"op": op, "after": {"a": value, "b": value, "c": None}}}


def round_trip(value, schema=None):
    registry = serdes.InMemoryRegistry()
    data = serdes.Avro(schema, registry=registry).serialize(value, "topic")
    return serdes.Avro(registry=registry).deserialize(data, "topic")


@pytest.mark.parametrize(
    ("column", "value", "expected"),
    [
        *(({"type": kind, "name": name}, value, result) for kind, name, value, result in TIMES),
        (DECIMAL, b64encode((-1250).to_bytes(2, signed=True)).decode(), Decimal("-12.50")),
        (DECIMAL, 12.5, Decimal("12.5")),
        (VARIABLE_SCALE, {"scale": 3, "value": "BNI="}, "1.234"),
        ({"type": "bytes"}, "AP8=", b"\x00\xff"),
        ({"type": "int16"}, 7, 7),
        ({"type": "array", "items": DECIMAL}, ["AQ=="], [Decimal("0.01")]),
        ({"type": "map", "values": {"type": "string"}}, {"k": "v"}, {"k": "v"}),
        (POINT, {"x": 1.5}, {"x": 1.5}),
    ],
)
def test_a_json_row_is_decoded_and_can_be_written_as_avro(column, value, expected):
    row = debezium.unwrap(create_json_event(column, value))
    assert row == round_trip(row) == {"a": expected, "b": expected, "c": None}
    assert row.schema is debezium.unwrap(create_json_event(column, None)).schema


@pytest.mark.parametrize(("kind", "name", "value", "expected"), TIMES)
def test_an_avro_row_keeps_its_own_schema(kind, name, value, expected):
    column = {"type": "int" if kind == "int32" else "long", "connect.name": name}
    fields = [{"name": "at", "type": [column, "null"], "default": 0, "doc": "When"}]
    row_schema = {"type": "record", "name": "Value", "fields": fields}
    types = {"before": ["null", row_schema], "after": ["null", "Value"], "op": "string"}
    envelope = {"type": "record", "name": "Envelope", "namespace": "shop.orders"}
    envelope["fields"] = [{"name": field, "type": each} for field, each in types.items()]
    row = debezium.unwrap(round_trip({"before": None, "after": {"at": value}, "op": "u"}, envelope))
    assert row == round_trip(row) == {"at": expected}
    assert (row.schema.name, row.schema.fields[0].source["doc"]) == ("shop.orders.Value", "When")


def test_deletes_tombstones_keys_and_json_without_a_schema():
    for event in (None, {"schema": None, "payload": None}, create_json_event(DECIMAL, None, "d")):
        assert debezium.unwrap(event) is None
    assert debezium.unwrap({"op": "r", "after": {"id": 1}}) == {"id": 1}
    key = {"schema": {"type": "struct", "fields": [DECIMAL | {"field": "id"}]}}
    assert debezium.unwrap_key(key | {"payload": {"id": "AQ=="}}) == {"id": Decimal("0.01")}
    assert debezium.unwrap_key({"id": 1}) == {"id": 1}


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"op": "t", "after": None}, "truncate"),
        ({"id": 1}, "no Debezium change event"),
        ({"op": "u", "after": {"text": "__debezium_unavailable_value"}}, "REPLICA IDENTITY FULL"),
    ],
)
def test_an_event_that_would_leave_a_wrong_row_is_refused(event, message):
    with pytest.raises(SerializationError, match=message):
        debezium.unwrap(event)
