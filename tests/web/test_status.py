"""`app.status()` and the log of an app that has no web server."""

import threading

import pytest

from pystreams.runtime.process import monitor
from pystreams.runtime.restoration.changelog_reader import ChangelogReader
from tests.helpers import ms, wait_until
from tests.servers.proxy import KafkaProxy
from tests.web.instances import make_app, run_in_background
from tests.web.test_failures import WORDS, send, word_count

FETCH_API_KEY = 1


@pytest.mark.parametrize(
    ("fault", "reason"), [("stall", "no broker responds"), ("fetch errors", "cannot read topic")]
)
def test_a_silent_or_partial_outage(kafka, unique, tmp_path, caplog, monkeypatch, fault, reason):
    monkeypatch.setattr(monitor, "OUTAGE_REPORT_SECONDS", 0.2)
    send(kafka, unique, [])
    with KafkaProxy(kafka) as proxy:
        app = make_app(word_count(unique), unique, proxy.address, tmp_path)
        app.configure(session_timeout=ms(6000))
        with run_in_background(app):
            try:
                if fault == "stall":
                    proxy.stall()
                else:
                    proxy.overrides[FETCH_API_KEY] = lambda request, forward: None
                wait_until(lambda: f"Kafka is unavailable: {reason}" in caplog.text, "the log")
                wait_until(lambda: app.status().state == "unavailable")
            finally:
                proxy.resume()
                proxy.overrides.clear()
            wait_until(lambda: (s := app.status()).state == "running" and not s.problems)


def test_a_restoring_task_has_lag(kafka, unique, tmp_path, monkeypatch):
    def get_restoring_lag():
        tasks = (task for task in second.status().tasks if task.role == "restoring")
        return sum(each.lag or 0 for task in tasks for each in task.inputs)

    send(kafka, unique, WORDS)
    first, second = (make_app(word_count(unique), unique, kafka, tmp_path / name) for name in "ab")
    with run_in_background(first):
        wait_until(lambda: len(list(first.store("counts").all())) == len(WORDS))
    send(kafka, unique, WORDS * 10)
    monkeypatch.setattr(ChangelogReader, "restore_batch", lambda self: False)
    thread = threading.Thread(target=second.run)
    thread.start()
    try:
        wait_until(lambda: get_restoring_lag() >= 10 * len(WORDS))
    finally:
        second.stop()
        thread.join()
