"""The dashboard in Chromium, under faults, compared with /status, metrics, health and the log."""

import asyncio
import itertools
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import timedelta

from playwright.sync_api import expect
from prometheus_client import CollectorRegistry, Counter, Gauge
from prometheus_client.parser import text_string_to_metric_families

from pystreams import (
    DeadLetter,
    Producer,
    Sink,
    StreamsBuilder,
    TumblingWindows,
    create_topics,
    serdes,
)
from pystreams.errors import UnavailableError
from pystreams.runtime.process import monitor
from pystreams.web import serve
from tests.cluster.process import AppProcess
from tests.helpers import DEADLINE, ms, wait_until
from tests.servers import find_free_ports
from tests.servers.proxy import KafkaProxy
from tests.servers.reverse_proxy import run_reverse_proxy
from tests.web.instances import TOKEN, create_client, is_listening, make_app, run_in_background
from tests.web.pipeline import build_pipeline, serve_on_port


def run_coroutine(coroutine):
    """On another thread, since Playwright has this one's event loop."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(asyncio.run, coroutine).result(DEADLINE)


def send(servers, topic, records, **options):
    """`records` yields each key, value and timestamp."""

    async def send_all():
        async with Producer(servers, **options) as producer:
            for key, value, timestamp in records:
                await producer.send(topic, key, value, timestamp=timestamp)

    run_coroutine(send_all())


@contextmanager
def produce_steadily(servers, topic, records_per_second):
    stopped = threading.Event()

    async def produce():
        async with Producer(servers) as producer:
            start = time.monotonic()
            for index in itertools.takewhile(lambda _: not stopped.is_set(), itertools.count()):
                await asyncio.sleep(start + index / records_per_second - time.monotonic())
                await producer.send(topic, f"k{index % 7}", "valid")

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(asyncio.run, produce())
        try:
            yield
        finally:
            stopped.set()
            future.result(DEADLINE)


def get_metric(web, name, **labels):
    families = text_string_to_metric_families(web.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return sum(s.value for s in samples if s.name == name and s.labels.items() >= labels.items())


def get_node(page, name):
    return page.locator(f'#topology [data-node="{name}"]')


def create_pipeline_topics(kafka, name):
    run_coroutine(create_topics(kafka, {name: 3, f"{name}-out": 1, f"{name}-dlq": 1}))


def test_rates_rejections_time_and_user_metrics(kafka, unique, tmp_path, page):
    registry = CollectorRegistry()
    enriched = Counter("enriched", "Orders enriched.", ["kind"], registry=registry)
    Gauge("model_version", "The loaded model.", registry=registry).set(7)

    def enrich(value):
        enriched.labels(value).inc()
        time.sleep(0.02)

    create_pipeline_topics(kafka, unique)
    build_pipeline(builder := StreamsBuilder(), unique, enrich)
    app = make_app(builder.build(), unique, kafka, tmp_path, on_error=DeadLetter(f"{unique}-dlq"))
    serve(app, port=0, registry=registry)
    with run_in_background(app), create_client(app.config.advertised_url) as web:
        page.goto(app.config.advertised_url)
        send(kafka, unique, [("a", value, None) for value in ["zero"] * 3 + ["unknown"] * 2])
        with produce_steadily(kafka, unique, 20):
            expect(get_node(page, "price").locator(".count")).to_have_text("3 rejected")
            expect(get_node(page, "look-up").locator(".count")).to_have_text("2 rejected")
            expect(page.locator("#topology .rejecting")).to_have_count(2)
            expect(page.locator("#warnings tr")).to_have_text(
                [
                    re.compile("look-up2 rejected.*KeyError: '<b>sku</b>'"),
                    re.compile("price3 rejected.*ZeroDivisionError"),
                ]
            )
            page.locator("#warnings td.data").first.select_text()
            selected = page.evaluate("getSelection().toString()")

            about_20 = re.compile(r"^(1[7-9]|2[0-3])/s")
            for rate in ("#input strong", "#output strong"):
                expect(page.locator(rate)).to_have_text(about_20)
            for name in ("orders", "by-key-repartition-source", "publish"):
                expect(get_node(page, name).locator(".live")).to_have_text(about_20)
            expect(page.locator("#time .name").first).to_have_text("enrich")
            expect(get_node(page, "enrich").locator(".share")).to_contain_text("%")
            expect(page.locator("#user-metrics")).to_contain_text("kind=unknownOrders enriched.2")
            expect(page.locator("#user-metrics")).to_contain_text("The loaded model.7")
            expect(page.locator("#input polyline")).to_have_count(1)
            assert "KeyError" in selected
            assert page.evaluate("getSelection().toString()") == selected
            page.screenshot(path=tmp_path / "steady.png", full_page=True)

        wait_until(lambda: web.get("/status").json()["summary"]["lag"] == 0)
        read_count = get_metric(web, "pystreams_read_records_total", source="orders")
        assert get_metric(web, "pystreams_read_records_total") == 2 * read_count - 3
        assert get_metric(web, "pystreams_produced_records_total", topic=f"{unique}-dlq") == 5
        assert get_metric(web, "pystreams_rejected_records_total", operator="price") == 3
        assert get_metric(web, "pystreams_operator_seconds_total", operator="enrich") > 0
        assert get_metric(web, "enriched_total", application=unique) == read_count - 3
        # The history is kept by the server, so a page that has just opened has it.
        assert len(web.get("/status").json()["summary"]["history"]) >= 2


def test_every_report_agrees_on_an_outage_and_a_stuck_operator(
    kafka, unique, tmp_path, page, caplog, monkeypatch
):
    monkeypatch.setattr(monitor, "OUTAGE_REPORT_SECONDS", 0.5)
    released = threading.Event()

    def call_service(value):
        if value == "block":
            released.wait(DEADLINE)
        elif not released.is_set():
            raise UnavailableError("the rates service is down")

    def expect_state(state, live_status, ready_status, text=None):
        def get_reports():
            live, ready = web.get("/health/live"), web.get("/health/ready")
            return (
                web.get("/status").json()["summary"]["state"],
                get_metric(web, "pystreams_state", state=state),
                (live.status_code, ready.status_code, ready.json()["state"]),
            )

        expect(page.locator("#state")).to_have_text(state)
        wait_until(lambda: get_reports() == (state, 1, (live_status, ready_status, state)), state)
        if text:
            expect(page.locator("#problems")).to_contain_text(text)
            wait_until(
                lambda: re.search(f"has been {state} .*{text}", caplog.text, re.S), "the log"
            )
            page.screenshot(path=tmp_path / f"{text}.png")
        else:
            expect(page.locator("#problems .problem")).to_have_count(0)

    create_pipeline_topics(kafka, unique)
    build_pipeline(builder := StreamsBuilder(), unique, call_service)
    with ExitStack() as stack:
        proxy = stack.enter_context(KafkaProxy(kafka))
        app = make_app(builder.build(), unique, proxy.address, tmp_path)
        serve(app, port=0, stuck_after=timedelta(seconds=1))
        stack.enter_context(run_in_background(app))
        stack.callback(released.set)
        web = stack.enter_context(create_client(app.config.advertised_url))
        page.goto(app.config.advertised_url)
        expect(page.locator("#state")).to_have_text("running")

        proxy.refusing = True
        proxy.cut()
        expect_state("unavailable", 200, 503, "Kafka is unavailable")
        expect(page.locator("#lag")).to_contain_text("unknown")
        proxy.refusing = False
        expect_state("running", 200, 200)

        caplog.clear()
        send(kafka, unique, [("a", "call", None)])
        expect_state("unavailable", 200, 503, "the rates service is down")
        released.set()
        expect(page.locator("#state")).to_have_text("running")

        released.clear()
        send(kafka, unique, [("a", "block", None)])
        expect_state("stuck", 503, 503, "Operator 'enrich' has not returned")
        expect(page.locator("#problems")).to_contain_text("released.wait(DEADLINE)")
        released.set()
        expect_state("running", 200, 200)


def test_a_killed_instance_behind_a_reverse_proxy(kafka, unique, tmp_path, page):
    def start_instance(port, workers):
        return AppProcess(
            build_pipeline,
            unique,
            before=[(serve_on_port, port)],
            bootstrap_servers=kafka,
            state_dir=tmp_path / str(port),
            workers=workers,
            num_standby_replicas=1,
            on_error="skip",
            session_timeout=timedelta(minutes=2),  # so its tasks stay without a live owner
        )

    def get_summary():
        return web.get("status").json()["summary"]

    create_pipeline_topics(kafka, unique)
    port = next(port for port in find_free_ports(10) if not is_listening(port + 1))
    other_port = next(each for each in find_free_ports(3) if each not in (port, port + 1))
    with (
        start_instance(port, workers=2) as survivor,
        start_instance(other_port, workers=1) as killed_instance,
        run_reverse_proxy(f"http://127.0.0.1:{port}", "/apps/shop") as url,
        create_client(url, TOKEN) as web,
    ):
        wait_until(lambda: is_listening(port), "the server", survivor, killed_instance)
        page.goto(url)
        page.fill("#token", TOKEN)
        page.press("#token", "Enter")
        expect(page.locator("#instances .badge")).to_have_text(["running"] * 3)
        for card in page.locator("#instances article").all():
            expect(card.locator("li.running")).to_have_count(2)
        expect(page.locator("#instances li.standby")).to_have_count(3)
        send(kafka, unique, [(f"k{index}", "zero", None) for index in range(30)])
        send(kafka, unique, [(f"k{index}", "unknown", None) for index in range(30)])
        expect(page.locator("#rejected strong")).to_have_text("60")

        killed_instance.kill()
        send(kafka, unique, [(f"k{index}", "valid", None) for index in range(300)])
        expect(page.locator("#state")).to_have_text("degraded")
        expect(page.locator("#problems")).to_contain_text(f"{other_port} is unreachable")
        expect(page.locator("#lag strong")).to_have_text(re.compile(r"^\d\d\d?$"))
        lag = wait_until(lambda: get_summary()["lag"])
        send(kafka, unique, [(f"k{index}", "valid", None) for index in range(1500)])
        wait_until(lambda: (get_summary()["lag"] or 0) > lag + 400, "a rising lag")
        wait_until(lambda: get_metric(web, "pystreams_group_lag_offsets") > lag + 400)
        expect(page.locator("#rejected strong")).to_have_text("60")
        page.screenshot(path=tmp_path / "degraded.png", full_page=True)


def test_a_watermark_hold(kafka, unique, tmp_path, page):
    builder = StreamsBuilder()
    windows = TumblingWindows(timedelta(hours=1), grace=ms(0))
    grouped = builder.stream(unique).group_by(lambda key, value: value)
    grouped.windowed_by(windows).count(store="hourly")
    run_coroutine(create_topics(kafka, {unique: 2}))
    send(kafka, unique, [(f"k{index}", "a", 1000) for index in range(10)])
    first, second = (make_app(builder.build(), unique, kafka, tmp_path / name) for name in "ab")
    serve(first, port=0)
    serve(second, port=0)
    second.pause()
    with run_in_background(second), run_in_background(first):
        page.goto(first.config.advertised_url)
        owner = re.escape(second.config.advertised_url)
        expected = re.compile(f"Held by {unique} partition . on {owner}: its task has input")
        expect(page.locator("#watermarks")).to_contain_text(expected)
        expect(page.locator("#topology .held")).to_have_count(1)
        expect(page.locator("#state")).to_have_text("paused")
        page.screenshot(path=tmp_path / "held.png")


def test_a_slow_sink(kafka, unique, tmp_path, page):
    class SlowSink(Sink):
        def write(self, records):
            time.sleep(0.5)

    builder = StreamsBuilder()
    builder.stream(unique).to_sink(SlowSink, name="warehouse")
    run_coroutine(create_topics(kafka, {unique: 1}))
    app = make_app(builder.build(), unique, kafka, tmp_path)
    serve(app, port=0)
    with run_in_background(app), produce_steadily(kafka, unique, 20):
        page.goto(app.config.advertised_url)
        expect(page.locator("#time .name").first).to_have_text("warehouse, on its own threads")
        for rate in (page.locator("#output strong"), get_node(page, "warehouse").locator(".live")):
            expect(rate).to_have_text(re.compile(r"^[1-9][\d.]*/s"))


def test_the_store_browser_and_a_redeploy(kafka, unique, tmp_path, page):
    def build_topology(branch_count):
        builder = StreamsBuilder()
        builder.table(f"{unique}-rows", key_serde=serdes.Json(), store="rows")
        stream = builder.stream(unique)
        windows = TumblingWindows(ms(250), grace=timedelta(hours=1))
        stream.group_by_key().windowed_by(windows).count(store="windows")
        for index in range(branch_count):
            branch = stream.filter(lambda key, value: False, name=f"is-in-sales-region-{index}")
            branch.map_values(str).map_values(str).foreach(print)
        return builder.build()

    def create_app(branch_count):
        app = make_app(build_topology(branch_count), unique, kafka, tmp_path)
        serve(app, port=port)
        return app

    (port,) = find_free_ports(1)
    run_coroutine(create_topics(kafka, {unique: 1, f"{unique}-rows": 2}))
    send(kafka, unique, [("a", 1, 250 * index) for index in range(600)])
    row = {"b": 1.0, "10": 2**62 + 1, "2": "x"}, "x" * 240_000, None
    send(kafka, f"{unique}-rows", [row], key_serde=serdes.Json())
    with run_in_background(app := create_app(0)):
        wait_until(lambda: [*app.store("rows").all()] and len([*app.store("windows").all()]) == 600)
        page.goto(f"http://127.0.0.1:{port}/")
        expect(page.locator("#rows summary")).to_contain_text("240K characters")
        page.click("#rows summary")
        assert page.evaluate("document.body.scrollHeight") < 2000
        page.fill("#key", page.locator("#rows td").first.inner_text())
        with page.expect_response(re.compile("key=")) as lookup:
            page.press("#key", "Enter")
        assert lookup.value.status == 200

        page.select_option("#store", "windows")
        first_window = page.locator("#rows .time").first
        expect(first_window).to_contain_text(re.compile(r"00:02:29\.750 . 00:02:30\.000"))
        page.click("#more")
        expect(first_window).to_contain_text("00:02:27.750")
        page.click("#previous")
        expect(first_window).to_contain_text("00:02:29.750")
        page.fill("#start", "1970-01-01T00:01:01")
        page.fill("#end", "1970-01-01T00:01:02")
        page.press("#key", "Enter")
        expect(page.locator("#rows tr")).to_have_count(5)
        expect(first_window).to_contain_text("00:01:02.000")
        page.screenshot(path=tmp_path / "browser.png", full_page=True)

    expect(page.locator("#state")).to_have_text("unreachable")
    with run_in_background(create_app(10)):
        label = get_node(page, "is-in-sales-region-9").locator(".name")
        expect(label).to_have_text("is-in-sales-region-9")
        expect(page.locator("#state")).to_have_text("running")
        assert page.locator("#topology .node").count() > 40
        page.screenshot(path=tmp_path / "wide.png", full_page=True)
        get_font_size = "text => 12 * text.getScreenCTM().a"
        assert label.evaluate(get_font_size) >= 10.5
        page.click("#zoom-in")
        assert label.evaluate(get_font_size) >= 13
        page.click("#zoom-fit")
        assert page.locator("#topology").evaluate("view => view.scrollWidth <= view.clientWidth")
