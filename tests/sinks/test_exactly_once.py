"""Real processes, Kafka and MinIO. PYSTREAMS_TEST_KILLS sets the number of kills."""

import asyncio
import itertools
import json
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event
from time import sleep

import pytest

from pystreams import Producer, create_topics, serdes
from tests.cluster.process import AppProcess
from tests.helpers import wait_until
from tests.sinks import archiver
from tests.sinks.helpers import contents, duckdb_on
from tests.sinks.schemas import V1, V2

KILLS = int(os.environ.get("PYSTREAMS_TEST_KILLS", 3))


class Scenario:
    """Records flow from the start until `check`."""

    def __init__(self, stack, kafka, minio, name, directory):
        self._stack, self._kafka, self._minio = stack, kafka, minio
        self._name, self._directory = name, directory
        asyncio.run(create_topics(kafka, {name: 3}))
        self._stop_event = Event()
        self._traffic = stack.enter_context(ThreadPoolExecutor()).submit(asyncio.run, self._feed())
        stack.callback(self._stop_event.set)

    def start(self, state):
        settings = {"state_dir": self._directory / state, "session_timeout": 2}
        app = AppProcess(archiver.topology, self._name, bootstrap_servers=self._kafka, **settings)
        self._stack.enter_context(app).await_running()
        return app

    def await_more_files(self, app):
        before = self._count_files()
        wait_until(lambda: self._count_files() > before + 3, "more files", app)

    def check(self, *apps):
        self._stop_event.set()
        expected = list(range(self._traffic.result()))
        for location in (f"lake://{self._name}", self._directory / "out"):
            wait_until(lambda p=location: set(self._ids(p)) == set(expected), "every row", *apps)
        for app in apps:
            app.stop()
        assert self._ids(f"lake://{self._name}") == expected
        # This also reads whatever a kill has left half written.
        rows = itertools.chain(*contents(self._directory / "out"))
        assert sorted(row["id"] for row in rows) == expected
        print(f"{len(expected)} rows, {self._count_files()} files in the directory")

    def _ids(self, location):
        query = "select id from read_parquet(?, union_by_name=true) order by id"
        found = duckdb_on(self._minio).execute(query, [f"{location}/topics/*/*/*.parquet"])
        return [id for (id,) in found.fetchall()]

    def _count_files(self):
        return len(list(self._directory.glob("out/topics/*/*/*")))

    async def _feed(self):
        registry, count = archiver.registry(), 0
        versions = [serdes.Avro(schema, registry=registry) for schema in (V1, V2)]
        async with Producer(self._kafka, value_serde=serdes.Bytes()) as producer:
            while not self._stop_event.is_set():
                for id in range(count, count := count + 20):
                    data = versions[id % 2].serialize({"id": id, "name": "ab"[id % 5 % 2]}, "any")
                    await producer.send(self._name, str(id), data)
                await asyncio.sleep(0.02)
        return count


@pytest.fixture
def scenario(kafka, minio, bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("ARCHIVER", json.dumps([str(tmp_path / "out"), minio.settings]))
    with ExitStack() as stack:
        yield Scenario(stack, kafka, minio, bucket, tmp_path)


@pytest.mark.timeout(120 + 30 * KILLS)
def test_kills_lose_and_double_no_row(scenario):
    """Every other kill comes in the middle of publishing, and every fourth loses the disk."""
    r, moments = random.Random(1), itertools.cycle(archiver.MOMENTS)
    for kill in range(KILLS):
        app = scenario.start(f"state-{kill // 4}")
        scenario.await_more_files(app)
        if kill % 2:
            sleep(r.random() / 2)
            app.send_signal(signal.SIGKILL)
        else:
            app.call(archiver.kill_at, next(moments))
        assert app.wait() == -signal.SIGKILL, app.output
    scenario.check(scenario.start("last"))


def test_a_zombie_adds_and_changes_nothing(scenario):
    zombie = scenario.start("zombie")
    scenario.await_more_files(zombie)
    zombie.call(archiver.freeze_before_an_upload)
    zombie.await_line("interrupted")
    successor = scenario.start("heir")
    scenario.await_more_files(successor)
    zombie.send_signal(signal.SIGCONT)
    zombie.await_line("resumed")
    scenario.await_more_files(zombie)
    scenario.check(zombie, successor)
