"""Change events for debezium_orders.py, shaped as Debezium's PostgreSQL connector writes them.
Their `source` block is shortened."""

from decimal import Decimal

from pystreams import serdes

MICRO_TIMESTAMP = {"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}
PRICE = {"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 2}
AVRO_COLUMNS = {
    "shop.orders": {"id": "int", "customer_id": "int", "placed_at": MICRO_TIMESTAMP},
    "shop.order_lines": {"id": "int", "order_id": "int", "product": "string", "price": PRICE},
}
JSON_COLUMNS = {"shop.customers": {"id": "int32", "name": "string"}}


def create_avro_event(topic, key, payload):
    def define_record(name, types):
        fields = [{"name": field, "type": each} for field, each in types.items()]
        return {"type": "record", "name": name, "namespace": topic, "fields": fields}

    def attach_schema(schema, value):
        record = serdes.AvroRecord(value)
        record.schema = serdes.Avro(schema, registry=serdes.InMemoryRegistry()).schema
        return record

    envelope = {
        "before": ["null", define_record("Value", AVRO_COLUMNS[topic])],
        "after": ["null", "Value"],
        "source": define_record("Source", {"table": "string"}),
        "op": "string",
    }
    key = attach_schema(define_record("Key", {"id": "int"}), key)
    return key, attach_schema(define_record("Envelope", envelope), payload)


def create_json_event(topic, key, payload):
    def define_struct(name, types, optional=False):
        fields = [
            (each if isinstance(each, dict) else {"type": each, "optional": False})
            | {"field": field}
            for field, each in types.items()
        ]
        return {"type": "struct", "fields": fields, "optional": optional, "name": f"{topic}.{name}"}

    row = define_struct("Value", JSON_COLUMNS[topic], optional=True)
    source = define_struct("Source", {"table": "string"})
    envelope = {"before": row, "after": row, "source": source, "op": "string"}
    key = {"schema": define_struct("Key", {"id": "int32"}), "payload": key}
    return key, {"schema": define_struct("Envelope", envelope), "payload": payload}


def create_events(topic, op, *values):
    """Return (topic, key, value) for a change of one row. A tombstone follows a delete."""
    row = dict(zip((AVRO_COLUMNS | JSON_COLUMNS)[topic], values, strict=True))
    before, after = (row, None) if op == "d" else (None, row)
    payload = {"before": before, "after": after, "source": {"table": topic[5:]}, "op": op}
    create_event = create_avro_event if topic in AVRO_COLUMNS else create_json_event
    key, value = create_event(topic, {"id": row["id"]}, payload)
    return [(topic, key, value), *[(topic, key, None)] * (op == "d")]


NOON = 1_772_625_600_000_000
CHANGES = [
    ("shop.customers", "r", 1, "Ada Byron"),
    ("shop.orders", "c", 10, 1, NOON),
    ("shop.order_lines", "c", 100, 10, "gears", Decimal("12.50")),
    ("shop.order_lines", "c", 101, 10, "cards", Decimal("3.00")),
    ("shop.order_lines", "c", 102, 11, "ink", Decimal("4.25")),  # before its order
    ("shop.orders", "c", 11, 1, NOON + 60_000_000),
    ("shop.orders", "c", 12, 1, NOON),
    ("shop.customers", "u", 1, "Ada Lovelace"),
    ("shop.order_lines", "u", 100, 10, "gears", Decimal("11.50")),
    ("shop.order_lines", "d", 101, 10, "cards", Decimal("3.00")),
    ("shop.orders", "d", 12, 1, NOON),
]
SAMPLES = [event for change in CHANGES for event in create_events(*change)]
