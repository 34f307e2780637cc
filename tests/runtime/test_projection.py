"""Only the JSON fields that a topology reads are decoded, which must change no result."""

import functools
import json
import random
import sys

import pytest

from pystreams import DeadLetter, StreamsBuilder, TumblingWindows, aggregations
from pystreams.read_fields import find_read_fields
from pystreams.serdes import Bytes, Json
from pystreams.serdes.base import get_codec
from pystreams.serdes.json_projection import project_codec
from pystreams.topology.plan import Plan
from pystreams.topology.projection import find_source_fields
from tests.helpers import ms, values


def rebind(value):
    value = value["a"]
    return value["b"]


def assign(value):
    value["a"] = 1


def increment(value):
    value["a"] += 1


def read_in_loop(value):
    for tag in value["a"]:
        yield tag, value["b"]


def store_then_read(value):
    total = 1; return value["a"] + total  # fmt: skip  # noqa: E702


def render(template):
    return template.format_map(sys._getframe(1).f_locals)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda value: 1, ""),
        (lambda value: value["a"] * value["b"]["c"], "ab"),
        (lambda value, other=1: other + value["a"], "a"),
        (lambda value: value.get("a") or value.get("b", 0) or value.get("c", "text"), "abc"),
        (lambda value: 0 if value is None else value["a"], "a"),
        (read_in_loop, "ab"),
        (store_then_read, "a"),
        (lambda value: value, None),
        (lambda value: value and value["a"], None),
        (lambda value: "a" in value, None),
        (lambda value: {**value}, None),
        (lambda value: f"{value}", None),
        (lambda value, other="a": value[other], None),
        (lambda value, other="b": value["a" + other], None),
        (lambda value, other="b": value.get("a" + other), None),
        (lambda value, other=0: value["a" if other else "b"], None),
        (lambda value, other=0: (value if other else {})["a"] + len(value), None),
        (lambda value, other=print: other(value, "a"), None),
        (lambda value: value.pop("a"), None),
        (lambda value: [value[name] for name in "ab"], None),
        (lambda value: lambda: value["a"], None),
        (lambda value: "{value}".format(**locals()), None),
        (lambda value: render("{value[a]}"), None),
        (lambda value: render("{value}"), None),
        (lambda value, frame=None, text="a > @value['a']": frame.query(text), None),
        (lambda value: value["value"] + value["a.value"], ("value", "a.value")),
        (lambda *arguments: arguments[0]["a"], None),
        (functools.partial(lambda value: value["a"]), None),
        (rebind, None),
        (assign, None),
        (increment, None),
        (len, None),
    ],
)
def test_the_fields_that_a_function_reads(function, expected):
    assert find_read_fields(function, 0) == (None if expected is None else set(expected))


@pytest.mark.parametrize(
    ("extractor", "expected"),
    [
        (lambda record: record.value["a"] or record.timestamp, {"a"}),
        (lambda record: len(record.value), None),
        (lambda record: record.__getattribute__("value")["a"], None),
        (lambda record: hash(record), None),
    ],
)
def test_the_fields_that_a_timestamp_extractor_reads(extractor, expected):
    assert find_read_fields(extractor, 0, is_record=True) == expected


def add_field_a(key, value, total):
    return total + value["a"]


def group_in_windows(stream):
    return stream.group_by_key().windowed_by(TumblingWindows(ms(20), grace=ms(0)))


def write_late_records(stream):

    windows = TumblingWindows(ms(20), grace=ms(0))
    windowed = stream.group_by_key().windowed_by(windows)
    windowed.aggregate(int, add_field_a)
    return windowed.late_records()


def rekey(stream):
    return stream.select_key(lambda key, value: value["b"]).repartition()


# Each has a function from the input stream to the results, and the fields that it reads.
TOPOLOGIES = {
    "filter and map": (
        lambda s: s.filter(lambda _, value: value["a"]).map_values(lambda value: value.get("c")),
        "ac",
    ),
    "filter": (lambda s: s.filter(lambda _, value: value["a"]), None),
    "two branches": (
        lambda s: s.map_values(lambda v: v["a"]).merge(s.map(lambda k, v: (v["b"], 1))),
        "ab",
    ),
    "one whole branch": (lambda s: s.map_values(lambda v: v["a"]).merge(s), None),
    "a template": (lambda s: s.map_values(lambda value: render("{value[b]}")), None),
    "peek": (lambda s: s.peek(lambda *_: None).map_values(lambda value: value["a"]), None),
    "count": (lambda s: s.group_by(lambda _, value: value["b"]).count().to_stream(), "b"),
    "aggregate": (lambda s: s.group_by_key().aggregate(int, add_field_a).to_stream(), "a"),
    "reduce": (lambda s: s.group_by_key().reduce(lambda old, new: new).to_stream(), None),
    "table": (lambda s: s.to_table().to_stream().map_values(lambda value: value["a"]), None),
    "repartition": (rekey, "b"),
    "mutated before a repartition": (
        lambda s: rekey(s.filter(lambda _, value: not value["c"].append(1))),
        None,
    ),
    "windows": (lambda s: group_in_windows(s).aggregate(int, add_field_a).to_stream(), "a"),
    "late records": (write_late_records, None),
    "agg": (
        lambda s: (
            s.group_by_key()
            .agg(total=aggregations.sum("a", where=lambda value: value["b"] > "1"))
            .to_stream()
        ),
        "ab",
    ),
    "agg of whole values": (
        lambda s: group_in_windows(s).agg(best=aggregations.max_by("a")).to_stream(),
        None,
    ),
}


def build_topology(name):
    builder = StreamsBuilder()
    TOPOLOGIES[name][0](builder.stream("in", name="source")).to("out")
    return builder.build()


@pytest.mark.parametrize("name", TOPOLOGIES)
def test_the_fields_that_a_topology_reads(name):
    plan, expected = Plan(build_topology(name).graph), TOPOLOGIES[name][1]
    fields = find_source_fields(plan, plan.sub_topology_by_node["source"], is_probed=False)
    assert fields["source"] == (None if expected is None else set(expected))


def create_value(rng):
    if rng.random() < 0.1:
        return rng.choice([None, b"null", b"7", b"[1]", b"{}", b'{"a":1,"z":"\xff"}', b'{"z":tru}'])
    fields = {"a": rng.randrange(3), "b": str(rng.randrange(3)), "c": [1.5], "z": {"a": "é"}}
    return json.dumps(fields, ensure_ascii=rng.random() < 0.5).encode()


@pytest.mark.parametrize("has_bad_records", [False, True])
@pytest.mark.parametrize("name", TOPOLOGIES)
def test_projection_changes_no_result(make_driver, monkeypatch, name, has_bad_records):
    def run():
        rng = random.Random(name)
        on_error = DeadLetter("dead") if has_bad_records else "fail"
        driver = make_driver(build_topology(name), on_error=on_error)
        topic = driver.input("in", value_serde=Bytes())
        with driver.backlog():
            for index in range(300):
                data = create_value(rng)
                if has_bad_records or b'"c"' in (data or b""):
                    topic.pipe(rng.choice("xy"), data, timestamp=index + rng.choice([0, 30]))
        letters = driver.output("dead").read() if has_bad_records else []
        messages = [dict(letter.headers)["__streams.errors.message"] for letter in letters]
        return values(driver), messages

    projected = run()
    monkeypatch.setattr("pystreams.runtime.task.record_batch.project_codec", lambda codec, _: codec)
    assert projected == run()
    assert projected[0]


@pytest.mark.parametrize(
    "data",
    [
        *(b"1", b"1.0", b"true", b'"a"', b"null", b'[{"z":1}]', b"123456789012345678901234567890"),
        *(b'{"a":1,"a":2.0}', b'{"\\u0061":{"z":1}}', b'{"a":123456789012345678901234567890}'),
    ],
)
def test_read_values_are_decoded_as_usual(data):
    codec = get_codec(Json(), "in", is_key=False)
    assert repr(project_codec(codec, "a").decode_many([data])) == repr([codec.decode(data)])


@pytest.mark.parametrize("ensure_ascii", [False, True])
def test_a_field_of_any_name_is_found(ensure_ascii):
    rng, codec = random.Random(1), get_codec(Json(), "in", is_key=False)
    for _ in range(200):
        names = ["".join(rng.choices('ab"\\/ \n\0é价😀', k=rng.randrange(4))) for _ in range(3)]
        value = dict.fromkeys(names, 1)
        data = json.dumps(value, ensure_ascii=ensure_ascii).encode()
        assert project_codec(codec, names).decode(data) == value


@pytest.mark.parametrize(
    "skipped", [b'"\xff"', b'"\\ud800"', b'"\\x"', b'"\n"', b"01", b"NaN", b"[1,]", b"[" * 10**6]
)
def test_a_skipped_field_must_be_valid_json(skipped):
    codec = project_codec(get_codec(Json(), "in", is_key=False), "a")
    with pytest.raises((ValueError, RecursionError)):
        codec.decode(b'{"a":1,"z":' + skipped + b"}")
