"""Two instances on Kafka: one with a server of its own, one mounted in FastAPI."""

import asyncio
import uuid
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import quote

import msgspec
import pytest
from fastapi import FastAPI
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from pystreams import Producer
from pystreams.web import WebApp, serve
from pystreams.web.peers import APPLICATION_HEADER, READ_PATH
from pystreams.web.reads import StoreRead
from pystreams.web.stores import PeerReadRequest
from tests.helpers import wait_until
from tests.servers import find_free_ports
from tests.web import shop
from tests.web.instances import TOKEN, create_client, make_app, run_in_background


@pytest.fixture(scope="module")
def pair(kafka, tmp_path_factory):
    name, (port,) = f"t{uuid.uuid4().hex[:10]}", find_free_ports(1)
    asyncio.run(shop.fill(kafka, name))
    alone, mounted = apps = [
        make_app(
            shop.topology(name), name, kafka, tmp_path_factory.mktemp(name), num_standby_replicas=1
        )
        for _ in range(2)
    ]
    serve(alone, port=0, token=TOKEN)
    mounted.configure(advertised_url=f"http://127.0.0.1:{port}/api/streams")
    host = FastAPI()
    host.mount("/api/streams", WebApp(mounted, token=TOKEN))
    with ExitStack() as stack:
        stack.enter_context(run_in_background(alone))
        stack.enter_context(run_in_background(mounted, host, port))
        clients = [stack.enter_context(create_client(a.config.advertised_url, TOKEN)) for a in apps]
        wait_until(lambda: all(map(is_balanced, apps)) and total_count(clients[0]))
        yield SimpleNamespace(name=name, apps=apps, clients=clients)


@pytest.fixture(params=[0, 1], ids=["alone", "mounted"])
def either(pair, request):
    return pair.clients[request.param]


def is_balanced(app):
    status = app.status()
    roles = [task.role for task in status.tasks]
    return (
        status.state == "running"
        and roles.count("running") == 10
        and not any(input.lag != 0 for task in status.tasks for input in task.inputs)
    )


def total_count(web):
    rows = web.get("/stores/counts").json().get("rows", [])
    return sum(row["value"] for row in rows) == sum(shop.WORDS.values())


def all_rows(web, store, **parameters):
    rows = []
    while True:
        page = web.get(f"/stores/{store}", params=parameters).raise_for_status().json()
        rows += page["rows"]
        if page["next"] is None:
            return rows
        assert len(page["rows"]) == parameters["limit"]
        parameters["cursor"] = page["next"]


def keys_of(rows):
    return [row["key"] for row in rows]


def spans_of(rows):
    return [(row["start"], row["end"], row["value"]) for row in rows]


def test_each_instance_holds_only_some_keys(pair):
    ours, theirs = ({key for key, _ in app.store("counts").all()} for app in pair.apps)
    assert ours and theirs and not ours & theirs


def test_either_answers_for_any_key(either):
    for word, count in shop.WORDS.items():
        row = either.get("/stores/counts", params={"key": word}).json()
        assert (row["key"], row["value"]) == (word, count)
    for word in shop.ODD_KEYS:
        assert either.get(f"/stores/counts/{quote(word, safe='')}").json()["key"] == word


def test_keys_are_found_wherever_their_producer_or_processor_put_them(either):
    for key, user in shop.USERS.items():
        assert either.get(f"/stores/users/{key}").json()["value"] == user
        assert either.get(f"/stores/by-number/n{user['number']}").json()["value"] == key


@pytest.mark.parametrize("store", ["counts", "users", "by-number", "prices"])
def test_an_absent_key(either, store):
    response = either.get(f"/stores/{store}/nobody")
    assert (response.status_code, response.json()["code"]) == (404, "no_such_key")


def test_scans_are_paged_in_key_order(either):
    words = sorted(shop.WORDS, key=str.encode)
    assert keys_of(all_rows(either, "counts", limit=7)) == words
    assert keys_of(all_rows(either, "counts", limit=30, reverse="true")) == words[::-1]
    assert keys_of(all_rows(either, "counts", limit=4, prefix="a/")) == ["a//b/", "a/b"]
    in_range = all_rows(either, "users", limit=2, low="u08", high="u12")
    assert keys_of(in_range) == ["u08", "u09", "u10", "u11", "u12"]


def test_windows_and_sessions(either):
    windows = [(0, 10_000, 2), (10_000, 20_000, 1), (20_000, 30_000, 2)]
    sessions = [(1000, 1500, 2), (11_000, 11_000, 1), (25_000, 25_100, 2)]
    for key in shop.CLICKERS:
        assert spans_of(all_rows(either, f"windows/{key}", limit=2)) == windows
        assert spans_of(all_rows(either, f"sessions/{key}", start=1200, end=11_000)) == sessions[:2]
    middle = all_rows(either, "windows", start=10_000, end=10_000, limit=2)
    assert (keys_of(middle), set(spans_of(middle))) == (shop.CLICKERS, {windows[1]})


def test_versions(either):
    for key in shop.CLICKERS:
        assert either.get(f"/stores/prices/{key}").json()["value"] == 3
        row = either.get(f"/stores/prices/{key}?as_of=250").json()
        assert (row["value"], row["timestamp"]) == (2, 200)
    assert either.get("/stores/prices/ada?as_of=99").json()["code"] == "no_such_key"


def test_a_global_store_with_typed_keys_and_values(either):
    assert either.get(f"/stores/orders/{shop.BIG_ID}").json()["value"] == {
        "id": shop.BIG_ID,
        "placed": "2026-05-01T00:00:00Z",
        "receipt": "/wA=",
        "note": shop.MARKUP,
    }


def test_a_peer_answers_only_from_its_own_state(pair):
    app, web = pair.apps[0], pair.clients[0]
    own = {store.partition for store in app.status().stores if store.name == "counts"}
    other = min(set(range(shop.PARTITIONS)) - own)

    def send_request(partition, application=pair.name, **options):
        signature = app.plan.graph.stores["counts"].signature
        body = msgspec.msgpack.encode(
            PeerReadRequest(StoreRead("counts", **options), [partition], signature)
        )
        return web.post(READ_PATH, content=body, headers={APPLICATION_HEADER: application})

    assert send_request(min(own)).status_code == 200
    response = send_request(other)
    assert (response.status_code, response.headers["retry-after"]) == (503, "1")
    assert send_request(other, stale=True).status_code == 200
    assert send_request(min(own), application="another").json()["code"] == "misconfigured"


def test_metrics(pair):
    samples = [
        sample
        for web in pair.clients
        for family in text_string_to_metric_families(web.get("/metrics").text)
        for sample in family.samples
    ]

    def values(name, **labels):
        requested = labels.items() | {("application", pair.name)}
        return [
            each.value
            for each in samples
            if each.name == f"pystreams_{name}" and each.labels.items() >= requested
        ]

    words = sum(shop.WORDS.values())
    source = next(iter(pair.apps[0].plan.sources))
    assert sum(values("read_offsets_total", source=source)) == words
    assert sum(values("written_records_total", sub_topology="0")) == words
    assert values("lag_offsets", topic=f"{pair.name}-words") == [0] * shop.PARTITIONS
    assert values("tasks", role="standby") == [8, 8]
    assert values("state", state="running") == [1, 1]
    assert sum(values("commit_seconds_count")) == sum(values("commits_total", outcome="succeeded"))
    assert sum(values("end_to_end_seconds_count")) > 0
    assert sum(values("store_entries", store="counts")) == len(shop.WORDS)
    assert sum(values("store_entries", store="sessions")) == 3 * len(shop.CLICKERS)


def test_lag_grows_while_paused(pair, kafka):
    def lag():
        instances = pair.clients[1].get("/status").json()["instances"]
        tasks = (task for instance in instances for task in instance["status"]["tasks"])
        return sum(input["lag"] for task in tasks for input in task["inputs"])

    async def send_prices():
        async with Producer(kafka) as producer:
            for number in range(20):
                await producer.send(f"{pair.name}-prices", f"item{number}", 5, timestamp=300)

    for web in pair.clients:
        web.post("/pause").raise_for_status()
    try:
        asyncio.run(send_prices())
        assert lag() == 20
        assert pair.clients[0].get("/health/ready").status_code == 200
    finally:
        for web in pair.clients:
            web.post("/resume")
    wait_until(lambda: lag() == 0)


def test_the_dashboard_in_a_browser(pair, page):
    url, requested = pair.apps[1].config.advertised_url, []
    page.on("request", lambda request: requested.append(request.url))
    assert "default-src 'none'" in page.goto(url).headers["content-security-policy"]

    page.fill("#token", "wrong")
    page.press("#token", "Enter")
    expect(page.locator("#error-message")).to_have_text("That is not the token")
    page.fill("#token", TOKEN)
    page.press("#token", "Enter")
    expect(page.locator("#instances article .badge")).to_have_text(["running", "running"])
    expect(page.locator("#instances li.running")).to_have_count(20)
    expect(page.locator("#topology .source .live").first).to_have_text("0/s · lag 0")

    page.click("#more")
    expect(page.locator("#rows td").first).to_have_text(sorted(shop.WORDS)[8])
    page.fill("#key", "<img")
    page.press("#key", "Enter")
    expect(page.locator("#rows td").first).to_have_text(shop.MARKUP)
    page.select_option("#store", "orders")
    expect(page.locator("#rows td").first).to_have_text(str(shop.BIG_ID))
    expect(page.locator("#rows")).to_contain_text("<img src=x")
    assert page.locator("#rows img").count() == 0
    page.select_option("#store", "sessions")
    expect(page.locator("#rows .time").first).to_have_text("1970-01-01 00:00:25.000 – 00:00:25.100")  # noqa: RUF001

    for paused in ("paused", "running"):
        page.click("#pause")
        expect(page.locator("#state")).to_have_text(paused)
    assert page.title() == f"{pair.name} · pystreams"
    assert all(each.startswith(url) for each in requested)
