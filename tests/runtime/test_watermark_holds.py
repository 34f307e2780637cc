import time
from itertools import count

from tests.changes.memory_app import MemoryApp


def test_a_task_that_commits_records_of_one_timestamp_holds_no_watermark(monkeypatch):
    """Timestamps are constant for a long time if they are extracted from a date."""

    def topology(builder):
        builder.stream("in").group_by(lambda key, value: "all").reduce(max)

    seconds = count(time.monotonic())  # one passes in each iteration of the worker
    monkeypatch.setattr("pystreams.runtime.watermarks.hold_monitor.monotonic", seconds.__next__)
    app, holds = MemoryApp(topology, 2), []
    app.cluster.chunk_records = 2
    app.runtime.drain()
    app.send([("in", f"key-{index}", index, 1000) for index in range(100)])
    while app.runtime._worker.run_once():
        holds += app.runtime.get_snapshot().watermark_holds
    app.stop()
    assert holds == []
