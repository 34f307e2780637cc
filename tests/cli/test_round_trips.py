"""Values are unchanged by the commands that read and write them."""

import io
import json
import math
from datetime import UTC, datetime
from decimal import Decimal

import msgspec
import pydantic
import pytest

from pystreams import StreamsBuilder, serdes
from pystreams.cli.files.output import (
    OutputRecord,
    create_json_converter,
    create_output_serde,
    write_records,
)
from pystreams.testing import TopologyTestDriver
from pystreams.web.values import to_json
from tests.cli.shell import ECHO

DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
TIMESTAMP = {"type": "long", "logicalType": "timestamp-millis"}


class Event(msgspec.Struct):
    source: str | None
    payload: msgspec.Raw


def format_output(*values):
    file = io.BytesIO()
    write_records([OutputRecord("t", "k", value) for value in values], file)
    return file.getvalue()


def test_produce_and_consume_keep_every_digit(shell, kafka, unique):
    shell.env["PYSTREAMS_BOOTSTRAP_SERVERS"] = kafka
    value = '{"amount":1.234567890123456789,"price":19.90,"name":"é","note":null}'
    shell.run(f"topics create {unique}:1")
    shell.run(f"produce {unique}", stdin=f'{value}\n{{"double":1.2345678E7}}\nnull\n')
    exact, double, tombstone = shell.run(f"consume {unique}").out.splitlines()
    assert f'"value":{value},' in exact
    assert '"value":{"double":12345678.0},' in double and '"value":null,' in tombstone


def test_typed_json_is_validated_and_printed_with_undeclared_fields():
    serde = create_output_serde(serdes.Json(Event))
    value = serde.deserialize(b'{\n"source": null, "payload": 1.10, "extra": 1}', "t")
    assert b'"value":{"source":null,"payload":1.10,"extra":1}' in format_output(value)
    with pytest.raises(Exception, match="missing required field"):
        serde.deserialize(b"{}", "t")


@pytest.mark.parametrize("source", ["web", None])
def test_a_raw_field_is_written_as_json_on_one_line(source):
    event = Event(source, msgspec.Raw(b'{\r\n  "a": "x\\ny"\r\n}'))
    expected = {"source": source, "payload": {"a": "x\ny"}}
    lines = format_output(event, msgspec.Raw(msgspec.json.encode(event)), 1).splitlines()
    assert [json.loads(line)["value"] for line in lines] == [expected, expected, 1]
    assert json.loads(to_json(event)) == expected


def test_a_dumped_pydantic_dataclass_is_read_back(read):
    @pydantic.dataclasses.dataclass
    class Link:
        url: pydantic.HttpUrl

    serde, link = serdes.Json(Link), Link("https://example.com/a")
    dump = format_output(*map(create_json_converter(serde), [link, None]))
    assert read(dump, "f.jsonl", values=serde) == [link, None]


@pytest.mark.parametrize(
    ("schema", "text", "expected"),
    [
        ({"type": "bytes"}, '"abcd"', b"abcd"),
        (["null", "bytes"], '{"base64":"/w=="}', b"\xff"),
        (["long", "bytes"], '"abcd"', b"abcd"),
        (["null", "long", "double"], '"Infinity"', math.inf),
        (["null", "long", DECIMAL], '"1.10"', Decimal("1.10")),
        (["boolean", TIMESTAMP], '"2026-01-02T00:00:00Z"', datetime(2026, 1, 2, tzinfo=UTC)),
        (["string", DECIMAL], '"1.10"', "1.10"),
    ],
)
def test_avro_output_is_read_back(read, schema, text, expected):
    serde = serdes.Avro(schema, registry=serdes.InMemoryRegistry())
    assert read(f'{{"key":"k","value":{text}}}', "f.jsonl", values=serde) == [expected]


def test_a_truncated_first_line_does_not_change_the_layout_of_a_dump(shell):
    shell.app(ECHO)
    rows = [{"key": "a", "value": n, "timestamp": 9 - n, "partition": n} for n in (0, 1)]
    shell.write("dump.jsonl", "\n".join(['ue":1}', *map(json.dumps, rows)]))
    result = shell.run("run app.py --input dump.jsonl --on-error skip")
    assert sorted((r["key"], r["value"], r["timestamp"]) for r in result.records) == [
        ("a", 0, 9),
        ("a", 1, 8),
    ]
    assert "1 rejected" in result.err


def test_an_undecodable_record_with_an_outlying_timestamp_does_not_delay_its_partition(shell):
    shell.app("""
        rates = builder.table("rates", value_serde=serdes.Json(int))
        builder.stream("orders").join(rates, lambda order, rate: rate).to("out")
    """)
    rates = [(1, 1000), ("corrupt", 900_000), (2, 2000)]
    shell.write("rates.jsonl", [{"key": "a", "value": v, "timestamp": t} for v, t in rates])
    shell.write("orders.jsonl", [{"key": "a", "value": 0, "timestamp": 3000}] * 2500)  # two batches
    inputs = "--input rates=rates.jsonl --input orders=orders.jsonl"
    assert set(shell.run(f"run app.py {inputs} --on-error skip").pairs) == {("a", 2)}


def test_each_record_is_decoded_with_the_serde_of_its_sink(shell):
    shell.app("""
        registry = serdes.InMemoryRegistry()
        def create_avro(*names):
            fields = [{"name": name, "type": "int"} for name in names]
            schema = {"type": "record", "name": "_".join(names), "fields": fields}
            return serdes.Avro(schema, registry=registry, subject="record")

        numbers = builder.stream("in")
        numbers.map_values(lambda n: "text").to("mixed", value_serde=serdes.String())
        numbers.map_values(lambda n: [n]).to("mixed")
        numbers.map_values(lambda n: {"a": n}).to("mixed", value_serde=create_avro("a"))
        pairs = numbers.map_values(lambda n: {"a": n, "b": n})
        pairs.to("mixed", value_serde=create_avro("a", "b"))
        numbers.to(lambda key, n: "json")
        numbers.to(lambda key, n: "long", value_serde=serdes.Long())
    """)
    values = [value for _, value in shell.run("run app.py --input -", stdin="7\n").pairs]
    assert values == ["text", [7], {"a": 7}, {"a": 7, "b": 7}, 7, 7]


def test_the_driver_reads_a_routed_topic_with_the_serde_of_its_sink():
    builder = StreamsBuilder()
    numbers = builder.stream("in")
    numbers.to(lambda key, number: "doubles", value_serde=serdes.Double())
    numbers.to(lambda key, number: "longs", value_serde=serdes.Long())
    with TopologyTestDriver(builder.build()) as driver:
        output = driver.output("longs")
        driver.input("in").pipe("k", 7)
        assert [record.value for record in output.read()] == [7]
