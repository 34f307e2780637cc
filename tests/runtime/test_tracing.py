"""Spans continue a record's traceparent, and exist only with tracing=True."""

import subprocess
import sys

import pytest
from opentelemetry import baggage, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import messaging_attributes as messaging

from pystreams import StreamsBuilder
from pystreams.testing import TopologyTestDriver

PARENT_ID = 0x42
tracer = trace.get_tracer("user")


@pytest.fixture(scope="module")
def shared_exporter():
    """A process can set its provider only once."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    return exporter


@pytest.fixture
def exporter(shared_exporter):
    shared_exporter.clear()
    return shared_exporter


def create_header(trace_id, span_id=PARENT_ID, flags="01"):
    return "traceparent", f"00-{trace_id:032x}-{span_id:016x}-{flags}".encode()


def start_user_span(name):
    tracer.start_span(name, attributes={"tenant": baggage.get_baggage("tenant") or ""}).end()


def build_pipeline():
    async def look_up(value):
        start_user_span("in call")
        return value

    builder = StreamsBuilder()
    (
        builder.stream("in")
        .peek(lambda key, value: start_user_span("in peek"))
        .map_values_async(look_up, name="look-up")
        .peek(lambda key, value: start_user_span("after call"))
        .group_by(lambda key, value: value, name="by-value")
        .count()
        .to_stream()
        .to("out")
    )
    return builder.build()


def test_each_trace_continues_through_an_async_step_and_a_repartition(exporter):
    other_headers = [("baggage", b"tenant=acme"), ("raw", b"\xff"), ("null", None)]
    with TopologyTestDriver(build_pipeline(), partitions=3, tracing=True) as driver:
        with driver.backlog():
            for trace_id in range(1, 21):
                headers = [create_header(trace_id), *other_headers]
                driver.input("in").pipe("k", f"v{trace_id}", headers=headers)
        outputs = {record.key: record.headers for record in driver.output("out").read()}
    for trace_id in range(1, 21):
        spans = [s for s in exporter.get_finished_spans() if s.context.trace_id == trace_id]
        names = {PARENT_ID: "producer"} | {span.context.span_id: span.name for span in spans}
        assert sorted((span.name, names[span.parent.span_id]) for span in spans) == [
            ("after call", "process in"),
            ("in call", "look-up"),
            ("in peek", "process in"),
            ("look-up", "process in"),
            ("process app-by-value-repartition", "process in"),
            ("process in", "producer"),
        ]
        assert [span.attributes.get("tenant") for span in spans].count("acme") == 3
        last_header = create_header(trace_id, spans[-1].context.span_id)
        assert sorted(outputs[f"v{trace_id}"]) == sorted([last_header, *other_headers])


def test_the_span_of_a_rejected_record(exporter):
    builder = StreamsBuilder()
    builder.stream("in").map_values(lambda value: 1 / value, name="invert").to("out")
    with TopologyTestDriver(builder.build(), tracing=True, on_error="skip") as driver:
        driver.input("in").pipe("a", 1, headers=[("traceparent", b"\xff malformed")])
        driver.input("in").pipe("a", 0)
        assert driver.metrics()["rejected_records"] == {"invert": 1}
    accepted, rejected = exporter.get_finished_spans()
    assert (accepted.parent, accepted.status.is_ok, rejected.status.is_ok) == (None, True, False)
    assert rejected.events[0].attributes["exception.type"] == "ZeroDivisionError"
    assert dict(rejected.attributes) == {
        messaging.MESSAGING_SYSTEM: "kafka",
        messaging.MESSAGING_OPERATION_NAME: "process",
        messaging.MESSAGING_OPERATION_TYPE: "process",
        messaging.MESSAGING_CONSUMER_GROUP_NAME: "app",
        messaging.MESSAGING_DESTINATION_NAME: "in",
        messaging.MESSAGING_DESTINATION_PARTITION_ID: "0",
        messaging.MESSAGING_KAFKA_OFFSET: 1,
    }


def test_an_unsampled_trace_stays_unsampled(exporter):
    with TopologyTestDriver(build_pipeline(), tracing=True) as driver:
        driver.input("in").pipe("k", "v", headers=[create_header(7, flags="00")])
        ((_, traceparent),) = driver.output("out").read()[0].headers
    assert traceparent.decode().split("-")[1::2] == [f"{7:032x}", "00"]
    assert exporter.get_finished_spans() == ()


WITHOUT_TRACING = """
import sys
from pystreams import StreamsBuilder
from pystreams.testing import TopologyTestDriver

builder = StreamsBuilder()
builder.stream("in").repartition().to("out")
with TopologyTestDriver(builder.build()) as driver:
    driver.input("in").pipe("k", 1, headers=[("traceparent", b"as it was")])
    print(driver.output("out").read()[0].headers, "opentelemetry" in sys.modules)
"""


def test_without_tracing_nothing_is_imported_or_changed():
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_TRACING], text=True)
    assert output == "[('traceparent', b'as it was')] False\n"
