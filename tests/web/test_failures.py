"""Instances that stop answering, get stuck or fail; and several workers in one instance."""

import asyncio
import subprocess
import sys
import threading
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import httpx
from starlette.responses import Response

from pystreams import Producer, StreamsBuilder, create_topics
from pystreams.partitioning import murmur2
from pystreams.web import WebApp, peers, serve
from tests.helpers import wait_until
from tests.servers import find_free_ports
from tests.web.instances import create_client, is_listening, make_app, run_in_background

ROOT = Path(__file__).parents[2]
WORDS = [f"w{number}" for number in range(12)]


def word_count(topic, inspect=lambda key, word: None):
    builder = StreamsBuilder()
    words = builder.stream(topic).peek(inspect)
    words.group_by(lambda key, word: word).count(store="counts")
    return builder.build()


def send(servers, topic, words):
    async def main():
        await create_topics(servers, {topic: 2})
        async with Producer(servers) as producer:
            for word in words:
                await producer.send(topic, None, word)

    asyncio.run(main())


def counts_from(web, store="counts", **parameters):
    rows = web.get(f"/stores/{store}", params=parameters).json().get("rows", [])
    return {row["key"]: row["value"] for row in rows}


def running_tasks(web):
    instances = web.get("/status").json()["instances"]
    tasks = (instance.get("status", {}).get("tasks", []) for instance in instances)
    return [sum(task["role"] == "running" for task in own) for own in tasks]


def test_an_owner_that_does_not_answer(kafka, unique, tmp_path, monkeypatch):
    send(kafka, unique, WORDS)
    (port,) = find_free_ports(1)
    request, owner = (
        make_app(word_count(unique), unique, kafka, tmp_path / name, num_standby_replicas=1)
        for name in "ab"
    )
    owner.configure(advertised_url=f"http://127.0.0.1:{port}")
    serve(request, port=0)
    healthy = WebApp(owner)
    answering, paths = [healthy], []

    async def host(scope, receive, send):
        if scope["type"] == "http":
            paths.append(scope["path"])
            await answering[0](scope, receive, send)

    async def hang(scope, receive, send):
        await asyncio.sleep(0.5)

    with run_in_background(request), create_client(request.config.advertised_url) as web:
        with run_in_background(owner, host, port):
            everything = dict.fromkeys(WORDS, 1)
            wait_until(lambda: running_tasks(web) == [2, 2] and counts_from(web) == everything)
            wait_until(lambda: counts_from(web, stale="true") == everything)
            (own,) = (store.partition for store in request.status().stores)
            here = [word for word in [*WORDS, "x", "y", "z"] if murmur2(word.encode(), 2) == own]
            there = next(word for word in WORDS if word not in here)

            monkeypatch.setattr(peers, "CALL_TIMEOUT_SECONDS", 0.2)
            answering[0] = hang
            for path in (f"/stores/counts/{there}", "/stores/counts"):
                response = web.get(path)
                assert (response.status_code, response.headers["retry-after"]) == (503, "1")
            assert web.get(f"/stores/counts/{there}?stale=true").json()["value"] == 1
            assert web.get(f"/stores/counts/{here[0]}").json()["value"] == 1
            assert web.get(f"/stores/counts/{here[-1]}").json()["code"] == "no_such_key"
            assert "did not answer" in web.get("/status").json()["instances"][1]["error"]

            monkeypatch.undo()
            redirect = Response(status_code=307, headers={"location": "/elsewhere"})
            for wrong in (Response(status_code=404), redirect, WebApp(owner, token="another")):
                answering[0] = wrong
                assert web.get(f"/stores/counts/{there}").json()["code"] == "misconfigured"
            assert "/elsewhere" not in paths

        def has_moved():
            response = web.get(f"/stores/counts/{there}")
            assert response.status_code in (200, 503)
            return response.status_code == 200

        wait_until(has_moved)


def test_health_of_a_stuck_and_then_failed_worker(kafka, unique, tmp_path):
    release = threading.Event()

    def inspect(key, word):
        release.wait(60)
        raise ValueError("a bug")

    send(kafka, unique, [])
    app = make_app(word_count(unique, inspect), unique, kafka, tmp_path)
    (port,) = find_free_ports(1)
    with (
        run_in_background(app, WebApp(app, stuck_after=timedelta(seconds=1)), port),
        create_client(f"http://127.0.0.1:{port}") as web,
    ):

        def health():
            live, ready = web.get("/health/live"), web.get("/health/ready")
            return live.json()["state"], live.status_code, ready.status_code

        wait_until(lambda: health() == ("running", 200, 200))
        send(kafka, unique, WORDS)
        try:
            wait_until(lambda: health() == ("stuck", 503, 503))
            assert sum(i.lag for task in app.status().tasks for i in task.inputs) == len(WORDS)
        finally:
            release.set()
        wait_until(lambda: health() == ("failed", 503, 503))
        assert web.get("/stores/counts/w1").status_code == 503
        assert 'state="failed"} 1.0' in web.get("/metrics").text


WORKERS = """
import sys
from pystreams.web import serve
from tests.web.test_failures import make_app, word_count

name, servers, directory, port = sys.argv[1:]
app = make_app(word_count(name), name, servers, directory, workers=2)
serve(app, port=int(port))
app.run()
"""


def test_each_worker_has_a_port_and_all_pause_together(kafka, unique, tmp_path):
    send(kafka, unique, WORDS)
    port = next(port for port in find_free_ports(10) if not is_listening(port + 1))
    command = [sys.executable, "-c", WORKERS, unique, kafka, tmp_path, str(port)]
    with ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(command, cwd=ROOT))
        stack.callback(process.terminate)
        wait_until(lambda: is_listening(port) and is_listening(port + 1))
        webs = [
            stack.enter_context(create_client(f"http://127.0.0.1:{port + n}")) for n in range(2)
        ]
        wait_until(lambda: running_tasks(webs[0]) == [2, 2])
        for web in webs:
            wait_until(lambda web=web: counts_from(web) == dict.fromkeys(WORDS, 1))
            assert web.get("/health/ready").status_code == 200
        webs[1].post("/pause")
        instances = webs[0].get("/status").json()["instances"]
        assert [instance["status"]["paused"] for instance in instances] == [True, True]
    assert process.returncode == 0


def test_the_benchmark_runs(kafka):
    options = f"--records 40000 --workloads count --reads key --bootstrap-servers {kafka}"
    command = [sys.executable, "-m", "benchmarks.queries", *options.split()]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert printed.returncode == 0, printed.stderr
    assert printed.stdout.startswith("count, key: ")


def example(*arguments):
    return [sys.executable, ROOT / "examples" / "queries_fastapi.py", *map(str, arguments)]


def test_the_example_with_no_broker():
    printed = subprocess.run(example(), capture_output=True, text=True, timeout=60, check=True)
    assert printed.stdout.splitlines() == ["home: 2", "pricing: 1"]


def test_the_example_on_kafka(kafka, unique, tmp_path):
    (port,) = find_free_ports(1)
    command = example("--bootstrap-servers", kafka, "--port", port, "--state-dir", tmp_path)
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: is_listening(port))
            for user in ("ada", "bob"):
                url = f"http://127.0.0.1:{port}/views/{user}/{unique}"
                httpx.post(url, trust_env=False, timeout=30).raise_for_status()
            with create_client(f"http://127.0.0.1:{port}/streams") as web:
                wait_until(lambda: counts_from(web, "views-by-page", prefix=unique) == {unique: 2})
        finally:
            process.terminate()
