"""Files that Kafka's tools export are read as the records that they hold."""

import asyncio
import io
import json
import subprocess
from compression import bz2, gzip, lzma, zstd
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pystreams import Producer, create_topics, serdes
from pystreams.cli.exits import CommandError

TIMESTAMP = 1714554000000
TIME = datetime(2024, 5, 1, 9, tzinfo=UTC)
HEADERS = [("id", b"a7"), ("ip", None)]
KCAT = {"topic": "t", "partition": 2, "offset": 7, "tstype": "create", "ts": TIMESTAMP, "broker": 1}
RECORD = {"key": "ada", "value": {"total": 5}}


def to_parquet(rows):
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), buffer)
    return buffer.getvalue()


EXPORTS = {
    "kcat.json": KCAT
    | {"headers": ["id", "a7", "ip", None], "key": "ada", "payload": '{"total":5}'},
    "kcat-header-map.txt": KCAT
    | {"headers": {"id": ["a7"], "ip": [None]}, "key": "ada", "payload": '{"total":5}'},
    "orders-2-7.jsonl": RECORD
    | {
        "offset": 7,
        "timestamp": "2024-05-01T09:00:00Z",
        "headers": [{"key": "id", "value": "a7"}, {"key": "ip", "value": None}],
    },
    "lenses.json": RECORD
    | {"headers": {"id": "a7", "ip": None}, "metadata": {"partition": 2, "timestamp": TIMESTAMP}},
    "console.txt": f'CreateTime:{TIMESTAMP}\tPartition:2\tid:a7,ip:null\tada\t{{"total":5}}\n'
    "Processed a total of 1 messages\n",
    "spark.parquet": to_parquet(
        [
            {
                "key": b"ada",
                "value": b'{"total":5}',
                "partition": 2,
                "timestamp": TIME,
                "timestampType": 0,
                "headers": [{"key": name, "value": value} for name, value in HEADERS],
            }
        ]
    ),
}
COMPRESSORS = {"": bytes, ".gz": gzip, ".zst": zstd, ".bz2": bz2, ".xz": lzma}


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("name", EXPORTS)
def test_each_export_yields_the_same_record(read_records, name, suffix):
    content = json.dumps(EXPORTS[name]) if isinstance(EXPORTS[name], dict) else EXPORTS[name]
    data = content.encode() if isinstance(content, str) else content
    (record,) = read_records(COMPRESSORS[suffix].compress(data) if suffix else data, name + suffix)
    assert (record.key, record.value, record.timestamp) == ("ada", {"total": 5}, TIMESTAMP)
    assert (record.headers, record.partition) == (HEADERS, 2)


@pytest.mark.parametrize("module", [gzip, zstd, bz2, lzma])
def test_concatenated_streams_are_read_and_a_truncated_one_is_refused(read, module):
    data = module.compress(b"1\n") + module.compress(b"2\n")
    assert read(data, "no-extension") == [1, 2]
    with pytest.raises(CommandError, match=r"cannot decompress f\.jsonl"):
        read(data[:-3], "f.jsonl")


def test_the_console_consumers_real_output_is_read(read_records, kafka, java, unique):
    expected = [
        ("user:1", {"text": "a,b:c"}, TIMESTAMP, HEADERS),
        (None, "text", TIMESTAMP + 1, []),
        ("user:1", None, TIMESTAMP + 2, [("list", b"1,2")]),
    ]

    async def produce():
        await create_topics(kafka, {unique: 1})
        async with Producer(kafka) as producer:
            for key, value, timestamp, headers in expected:
                await producer.send(unique, key, value, timestamp=timestamp, headers=headers)

    asyncio.run(produce())
    command = ["java", "-cp", java, "org.apache.kafka.tools.consumer.ConsoleConsumer"]
    command += f"--bootstrap-server {kafka} --topic {unique} --partition 0 --offset 0".split()
    for column in ("timestamp", "partition", "offset", "delivery", "epoch", "headers", "key"):
        command += ["--property", f"print.{column}=true"]
    dump = subprocess.check_output([*command, "--max-messages", "3"], timeout=60)
    assert dump.startswith(b"Option --property is deprecated")

    records = read_records(dump, "dump.txt")
    assert [(r.key, r.value, r.timestamp, r.headers) for r in records] == expected


@pytest.mark.parametrize("name", ["dump.tsv", "dump.txt", "dump.jsonl", "dump"])
@pytest.mark.parametrize("value", [{"total": 5}, [1], "text", None])
def test_a_key_tab_value_dump_keeps_its_first_record(read, name, value):
    content = f"ada\t{json.dumps(value)}\nnull\t2\n"
    assert read(content, name, as_records=True) == [("ada", value, None), (None, 2, None)]


STRINGS = {"values": serdes.String()}


@pytest.mark.parametrize(
    ("content", "message", "settings", "remedy", "expected"),
    [
        ("ada\t5\n", "--format console", {}, {"format": "console"}, ("ada", 5)),
        ("a\tb\nc\td\n", "--format console", STRINGS, {"format": "console"}, ("a", "b")),
        ("Offset:1\ta:b\t5\n", "key or a header", {}, {"console_fields": "key,value"}, ("a:b", 5)),
        ("CreateTime:1 | a | 5\n", "--delimiter", {}, {"delimiter": " | "}, ("a", 5)),
    ],
)
def test_an_ambiguous_dump_names_its_option(read, content, message, settings, remedy, expected):
    with pytest.raises(CommandError, match=message):
        read(content, "dump.tsv", **settings)
    assert read(content, "dump.tsv", as_records=True, **settings, **remedy)[0][:2] == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("f.txt", 'Offset:1\tada\t"a\nb"\n', "line 2: .*line break"),
        ("f.jsonl", json.dumps(RECORD | {"headers": ["odd"]}), "line 1: a header must have"),
        ("f.jsonl", json.dumps(RECORD | {"partition": "a"}), "line 1: the partition 'a'"),
        (
            "f.jsonl",
            json.dumps(KCAT | {"key": None, "payload": None, "payload_error": "no schema"}),
            "line 1: kcat could not decode",
        ),
        ("f.txt", '{"a": 1}\n{"a": \n', "line 2: .*not valid JSON"),
        ("f.parquet", to_parquet([{"ratio": float("nan")}]), "row 1: .*ratio.*nan"),
        ("f.parquet", "a,b\n", "row 1: cannot read the Parquet file"),
        ("f.csv", "Key,Value,Timestamp\na,1,1714554000\n", "line 2: .*looks like seconds"),
        ("f.csv", "key,value,timestamp\na,1,1714554000000000\n", "line 2: .*9999.*micros"),
    ],
)
def test_a_bad_export_is_refused_with_its_line(read_records, name, content, message):
    with pytest.raises(CommandError, match=message):
        read_records(content, name)


def test_a_text_file_is_json_lines_only_if_the_topic_expects_json(read):
    assert read('{"a": 1}\n2\n', "f.txt") == [{"a": 1}, 2]
    assert read('{"a": 1}\n2\n', "f.txt", **STRINGS) == ['{"a": 1}', "2"]
    assert read("1984\nby Orwell\n", "f.txt") == ["1984", "by Orwell"]
    assert read("Chapter\t1\nIt was\n", "f.txt") == ["Chapter\t1", "It was"]


def test_field_options_select_from_the_value_of_a_dump(read):
    content = f'ada\t{{"at": {TIMESTAMP}}}\n'
    records = read(content, "f.tsv", timestamp_field="at", as_records=True)
    assert records == [("ada", {"at": TIMESTAMP}, TIMESTAMP)]


def test_printed_keys_and_values_are_encoded_for_a_binary_serde(read):
    price = {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2}
    fields = [{"name": "note", "type": ["null", "string"]}, {"name": "price", "type": price}]
    schema = {"type": "record", "name": "Order", "fields": fields}
    avro = serdes.Avro(schema, registry=serdes.InMemoryRegistry())
    printed = {"note": {"string": "gift"}, "price": "1"}  # the byte 0x31
    expected = {"note": "gift", "price": Decimal("0.49")}

    dump = f"7\t{json.dumps(printed)}"
    assert read(dump, "f", keys=serdes.Long(), values=avro, as_records=True) == [
        (7, expected, None)
    ]
    kcat = json.dumps(KCAT | {"key": None, "payload": printed, "value_schema_id": 1})
    assert read(kcat, "f", values=avro) == [expected]


def test_parquet_rows_are_values_with_their_types(read):
    data = to_parquet([{"id": 7, "at": TIME, "price": Decimal("1.50"), "tags": ["a"]}])
    value = {"id": 7, "at": "2024-05-01T09:00:00Z", "price": 1.5, "tags": ["a"]}
    records = read(data, "f.parquet", key_field="id", timestamp_field="at", as_records=True)
    assert records == [("7", value, TIMESTAMP)]


@pytest.mark.parametrize(
    ("name", "partition"),
    [("orders+3+0000000007.json", 3), ("orders-3-7.jsonl", 3), ("orders-2024-05.jsonl", None)],
)
def test_a_connect_file_name_gives_the_partition(read_records, name, partition):
    (record,) = read_records(json.dumps(RECORD | {"offset": 7}), name)
    assert record.partition == partition


@dataclass
class Order:
    order_id: str
    total: int = 0


@pytest.mark.parametrize("header", ["order_id,total", "ORDER_ID,TOTAL", "Order Id,Total"])
def test_a_csv_header_matches_the_schema_and_options_in_any_case(read, header):
    settings = {"values": serdes.Json(type=Order), "key_field": "order_id", "as_records": True}
    assert read(f"{header}\n12,5\n", **settings) == [("12", Order("12", 5), None)]


def test_two_columns_that_match_one_field_are_refused(read):
    assert read("ID,id\n1,2\n", key_field="id", as_records=True)[0][0] == "2"
    with pytest.raises(CommandError, match="line 1: columns 'ID' and 'Id' both match 'id'"):
        read("ID,Id\n1,2\n", key_field="id")
