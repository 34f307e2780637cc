"""What files read as. These skip the process, which test_file_runs.py covers."""

import csv
import io
import json
import random
import zlib
from compression import zstd
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Annotated
from zoneinfo import ZoneInfo

import fastavro
import pydantic
import pytest

from pystreams import Windowed, serdes
from pystreams.cli.exits import CommandError
from pystreams.cli.files.formats.avro_container import MAX_BLOCK_BYTES
from pystreams.cli.files.input_file import MAX_LINE_LENGTH
from pystreams.serdes.avro.binary import encode_long

STRING, JSON = serdes.String(), serdes.Json()


ROWS = [
    {"name": "Zoë", "zip": "007", "amount": 1234.5, "paid": True},
    {"name": "Ng, Bo", "zip": "10115", "amount": 20, "paid": None},
]
CLEAN = 'name,zip,amount,paid\nZoë,007,1234.5,true\n"Ng, Bo",10115,20,\n'
SAVED = {
    "clean": CLEAN,
    "excel": "\ufeff" + CLEAN.replace("\n", "\r\n").replace("true", "TRUE"),
    "old mac": CLEAN.replace("\n", "\r").rstrip("\r"),
    "german": "name;zip;amount;paid\nZoë;007;1.234,5;true\nNg, Bo;10115;20;\n",
    "declared": "sep=;\nname;zip;amount;paid\nZoë;007;1234.5;true\nNg, Bo;10115;20;\n",
    "tabs": "name\tzip\tamount\tpaid\nZoë\t007\t1,234.5\ttrue\nNg, Bo\t10115\t20\t\n",
    "titled": "Orders, March\n\n" + CLEAN,
    "padded title": "Orders,,,\nExported:,2024-03-01,,\n,,,\n" + CLEAN + ",,,\n\n",
    "spaced": 'name, zip , amount, paid\nZoë, 007, 1234.5 , true\n"Ng, Bo", 10115, 20, \n',
    "spare columns": CLEAN.replace("\n", ",,\n"),
    "joined": CLEAN.replace("true\n", "true\nname,zip,amount,paid\n"),
}


@pytest.mark.parametrize("form", SAVED)
def test_csv_as_people_save_it_gives_the_same_values(read, form):
    assert json.dumps(read(SAVED[form])) == json.dumps(ROWS)


def test_any_table_survives_any_dialect(read):
    rng = random.Random(1)
    words = ["a b", "x,y", "p;q", 'say "hi"', "two\nlines", "é", "t\tu", "a|b"]
    for _ in range(100):
        rows = [
            {"w": rng.choice(words), "n": rng.randint(-9999, 9999), "code": f"0{index}"}
            for index in range(rng.randint(1, 8))
        ]
        text = io.StringIO()
        quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
        writer = csv.DictWriter(text, rows[0], delimiter=rng.choice(",;\t|"), quoting=quoting)
        writer.writeheader()
        writer.writerows(rows)
        assert read(text.getvalue()) == rows


LONG_COLUMN = "n,m\n" + "1,2\n" * 1500


@pytest.mark.parametrize(
    ("content", "message", "remedy", "last"),
    [
        ("a;b\n1.234;x\n", "line 2: .*'1.234'.*--decimal", {"decimal": ","}, {"a": 1234, "b": "x"}),
        ('a,b\n"1,5",x\n', "line 2: .*'1,5'.*--decimal", {"decimal": ","}, {"a": 1.5, "b": "x"}),
        ("a\n5\nN/A\nN/A\n", "line 3: .*--null 'N/A'", {"null": {"N/A"}}, {"a": None}),
        ("a\n$5\n", "line 2: .*'a:text'", {"column": {"a": "text"}}, {"a": "$5"}),
        (LONG_COLUMN + "007,2\n", "line 1502", {"column": {"n": "text"}}, {"n": "007", "m": 2}),
        ("a,b;c\nd,e;f\n", "line 1: .*--delimiter", {"delimiter": ";"}, {"a,b": "d,e", "c": "f"}),
        ("a,2024\nx,2\n", "line 1: .*--header-line", {"header_line": 1}, {"a": "x", "2024": 2}),
        ("a\nb\nZoë\n".encode("cp1252"), "line 3: .*--enc", {"encoding": "cp1252"}, {"a": "Zoë"}),
        ("a\nb\n".encode("utf-16"), "line 1: .*--encoding", {"encoding": "utf-16"}, {"a": "b"}),
    ],
    ids=range(9),
)
def test_an_ambiguity_is_named_and_its_option_resolves_it(read, content, message, remedy, last):
    with pytest.raises(CommandError, match=f"f.csv, {message}"):
        read(content)
    assert read(content, **remedy)[-1] == last


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("f.csv", 'a,b\n"x\ny",1\nz\nv,2\n', "line 4: it has 1 cells"),
        ("f.csv", "a,b\nx,1,2\ny,2\n", "line 2: it has 3 cells"),
        ("f.csv", 'a,b\nx,1\n"y,2\nz,3\n', "line 3: a quote is not closed"),
        ("f.csv", "a,a\n1,2\n", "line 1: two columns"),
        ("f.csv", "a\n1e999\n", "line 2: .*JSON can hold"),
        ("f.csv", 'a\n"' + ("x" * 99 + "\n") * 90_000, "line 2: the row is longer"),
        ("f.jsonl", "1\n\n{oops\n", "line 3: .*not valid JSON"),
        ("f.jsonl", "[" * 100_000, "line 1: .*nested too deeply"),
        ("f.jsonl", "1\n" + "2" * (MAX_LINE_LENGTH + 1), "line 2: it is longer"),
        ("f.jsonl", b'"ok"\n' * 5000 + b'"\xff"\n', "line 5001: this is not utf-8"),
        ("f.jsonl", '{"key":1,"value":2}\n{"key":1}\n', "line 2: there is no field 'value'"),
        ("f.json", "[\n1,\n2,,\n3]", "line 3: not valid JSON"),
        ("f.avro", "a,b\n", "record 1: this is not an Avro"),
        ("f.xlsx", "PK", "save or unpack it as CSV"),
    ],
    ids=range(14),
)
def test_a_bad_file_is_refused_with_its_line(read, name, content, message):
    with pytest.raises(CommandError, match=message):
        read(content, name)


def test_a_row_of_totals_is_pointed_out(read, caplog):
    read("name,amount\na,1\nTotal,1\n")
    assert "f.csv, line 3: this looks like a total" in caplog.text


def test_json_and_text_ignore_marks_line_ends_and_empty_lines(read):
    assert read('\ufeff\r\n{"a":1}\r\n \r\n[2]', "f.jsonl") == [{"a": 1}, [2]]
    assert read('\n[\n {"a": 1},\n 2\n]\n', "f.json") == [{"a": 1}, 2]
    assert read("\ufeffa b\r\n\r\n c", "f.txt", values=STRING) == ["a b", " c"]


def test_keys_values_and_times_come_from_fields(read):
    line = '{"user": {"id": 7.0}, "at": "2024-03-01T01:00:00+01:00", "n": 3}'
    options = {
        "key_field": "user.id",
        "timestamp_field": "at",
        "value_field": "n",
        "as_records": True,
    }
    assert read(line, "f.jsonl", **options) == [("7", 3, 1709251200000)]
    assert read(line, "f.jsonl", keys=serdes.Long(), **options)[0][0] == 7


def test_rows_with_a_key_and_a_value_are_records_unless_told_otherwise(read):
    assert read("key,value\n1.50,2\n", as_records=True) == [("1.50", 2, None)]
    assert read("key,value\na,2\n", rows="values") == [{"key": "a", "value": 2}]
    line = '{"key": {"key": "a", "start": 0, "end": 5}, "value": {"base64": "/w=="}}'
    keys = serdes.TimeWindowed(STRING, timedelta(milliseconds=5))
    found = read(line, "f.jsonl", keys=keys, values=serdes.Bytes(), as_records=True)
    assert found == [(Windowed("a", 0, 5), b"\xff", None)]


@pytest.mark.parametrize(
    ("cell", "message", "remedy"),
    [
        ("1709251200", "looks like seconds", {"time_format": "seconds"}),
        ("2024-03-01 01:00", "names no zone", {"time_zone": ZoneInfo("Europe/Oslo")}),
        ("01/03/2024", "--time-format", {"time_format": "%d/%m/%Y", "time_zone": UTC}),
    ],
)
def test_a_time_is_never_guessed(read, cell, message, remedy):
    with pytest.raises(CommandError, match=f"line 2: .*{message}"):
        read(f"at\n{cell}\n", timestamp_field="at")
    assert (
        read(f"at\n{cell}\n", timestamp_field="at", as_records=True, **remedy)[0][2]
        == 1709251200000
    )


def test_a_local_time_that_happens_twice_is_refused(read):
    with pytest.raises(CommandError, match="skip or repeat"):
        read("at\n2024-10-27 02:30\n", timestamp_field="at", time_zone=ZoneInfo("Europe/Oslo"))


@dataclass
class Order:
    zip: str
    price: Annotated[Decimal, serdes.AvroType("bytes", logicalType="decimal", precision=9, scale=2)]
    day: date
    at: datetime
    tags: list[str]
    count: int | None


Model = pydantic.create_model("Model", **{n: (t, ...) for n, t in Order.__annotations__.items()})
REGISTRY = serdes.InMemoryRegistry("NONE")
TYPED = {
    "json": serdes.Json(type=Order),
    "pydantic": serdes.Json(type=Model),
    "json schema": serdes.JsonSchema(type=Order, registry=REGISTRY),
    "avro": serdes.Avro(Order, registry=REGISTRY),
}


@pytest.mark.parametrize("kind", TYPED)
def test_a_schema_gives_csv_and_json_the_same_types(read, kind):
    table = 'zip,price,day,at,tags,count\n10115,19.99,2024-03-01,2024-03-01T00:00:00Z,"[""a""]",\n'
    line = (
        '{"zip": "10115", "price": 19.99, "day": "2024-03-01", "at": "2024-03-01T00:00:00Z", '
        '"tags": ["a"], "count": null}'
    )
    moment = datetime(2024, 3, 1, tzinfo=UTC)
    expected = Order("10115", Decimal("19.99"), moment.date(), moment, ["a"], None)
    for content, name in ((table, "f.csv"), (line, "f.jsonl")):
        (found,) = read(content, name, values=TYPED[kind])
        assert vars(found) == vars(expected)


def test_protobuf_is_read_from_its_json_form(read):
    from google.protobuf.type_pb2 import Field

    values = serdes.Protobuf(Field, registry=REGISTRY)
    assert read("name,number\nid,3\n", values=values) == [Field(name="id", number=3)]


def test_a_serde_of_ones_own_gets_lines_of_text_as_bytes(read):
    class Pipes:
        def serialize(self, value, topic, *, is_key=False):
            return "|".join(value).encode()

        def deserialize(self, data, topic, *, is_key=False):
            return data.decode().split("|")

    assert read("a|b\n", "f.txt", values=Pipes()) == [["a", "b"]]
    assert read('["a", "b"]', "f.jsonl", values=Pipes()) == [["a", "b"]]


def record_schema(**fields):
    return {"type": "record", "name": "R", "fields": [{"name": n, **f} for n, f in fields.items()]}


def container(records, codec="null"):
    file = io.BytesIO()
    schema = record_schema(id={"type": "int"}, old={"type": "string"})
    fastavro.writer(file, schema, records, codec=codec, sync_interval=100, sync_marker=b"m" * 16)
    return file.getvalue()


AVRO_ROWS = [{"id": number, "old": "x" * number} for number in range(50)]


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "bzip2", "xz"])
def test_avro_containers_are_read(read, codec):
    assert read(container(AVRO_ROWS, codec), "f.avro") == AVRO_ROWS


def with_block(codec, count, packed):
    head = container([]).replace(b"\x08null", bytes([2 * len(codec)]) + codec)
    sizes = encode_long(count) + encode_long(len(packed))
    return head + sizes + packed + b"m" * 16


def test_zstandard_is_read_and_a_vast_block_is_refused(read):
    def zstandard(data):
        return with_block(b"zstandard", 1, zstd.compress(data))

    assert read(zstandard(b"\x02\x02a"), "f.avro") == [{"id": 1, "old": "a"}]
    vast = bytes(MAX_BLOCK_BYTES + 100)
    for content in (zstandard(vast), with_block(b"deflate", 1, zlib.compress(vast, 1, -15))):
        with pytest.raises(CommandError, match="record 1: cannot read the Avro file"):
            read(content, "f.avro")


def test_a_container_is_resolved_against_the_topics_schema(read):
    newer = record_schema(id={"type": "long"}, new={"type": "string", "default": "d"})
    values = serdes.Avro(newer, registry=REGISTRY)
    found = read(container(AVRO_ROWS[:1]), "f.avro", values=values, key_field="id", as_records=True)
    assert found == [("0", {"id": 0, "new": "d"}, None)]


def test_a_container_that_is_cut_short_is_refused(read):
    with pytest.raises(CommandError, match="ends too early"):
        read(container(AVRO_ROWS)[:-20], "f.avro")
