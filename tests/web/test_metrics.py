import asyncio
import re
import threading
from pathlib import Path

import pytest

from pystreams import Processor, StreamsBuilder
from pystreams.runtime import metrics
from pystreams.runtime.metrics import BUCKETS, METRICS, Metrics, RecordWarning
from pystreams.runtime.monitoring import store_sizes
from pystreams.runtime.monitoring.history import History, HistoryPoint
from pystreams.runtime.monitoring.stack_sampler import StackSampler
from pystreams.runtime.monitoring.status import Status
from pystreams.runtime.monitoring.store_sizes import StoreSizeEstimator
from pystreams.runtime.process.shared_state import SharedWorkerState
from pystreams.state.backend import MemoryBackend
from pystreams.state.buffered import BufferedStore
from pystreams.stores import key_value
from pystreams.testing import TopologyTestDriver
from pystreams.web.summary import Instance, Summarizer
from tests.helpers import ms, wait_until


def test_the_docs_list_every_metric():
    page = (Path(__file__).parents[2] / "docs" / "monitoring.md").read_text()
    assert re.findall(r"^\| `pystreams_.*", page, re.MULTILINE) == [
        f"| `pystreams_{name}{'_total' * (kind == 'counter')}` | {kind} "
        f"| {', '.join(labels)} | {meaning} |"
        for kind, name, labels, meaning in METRICS
    ]


def test_end_to_end_latency_runs_until_the_records_own_commit(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(metrics, "monotonic", lambda: now[0])
    seen = Metrics()
    seen.record_outputs(0, [(None, 5000, None, None, [])], now=7000, only_topic="out")
    now[0] = 100.5  # a commit has been in flight since 100.25
    seen.record_outputs(1, [(None, 7500, None, None, [])], now=7500, only_topic="out")
    now[0] = 101
    seen.record_commit(0.75)
    ((label, histogram),) = seen.get_histograms()["end_to_end_seconds"].items()
    assert (label, histogram.sum, histogram.counts[BUCKETS.index(5)]) == ("0", 3, 1)
    now[0] = 102
    seen.record_commit(0.5)
    assert seen.get_histograms()["end_to_end_seconds"]["1"].sum == 1.5


def test_a_large_store_is_measured_over_several_requests(monkeypatch):
    now = [1.0]

    def slow_clock():
        now[0] += 0.01
        return now[0]

    monkeypatch.setattr(store_sizes, "monotonic", slow_clock)
    store = BufferedStore("big", MemoryBackend())
    store.replay([(b"%08d" % number, b"12") for number in range(10_000)], b"checkpoint")
    estimator, sizes = StoreSizeEstimator({"big": key_value("big")}), []
    for _ in range(8):
        now[0] += 60
        sizes.append(estimator.estimate_sizes({("big", 0): store})["big", 0])
    assert sizes == sorted(sizes)
    assert 0 < sizes[0].entries < 10_000
    assert sizes[-1] == (10_000, 100_000)


@pytest.mark.parametrize("other", ["restoring", "rebalancing", "failed", "running"])
def test_an_instance_runs_only_when_all_its_workers_do(other):
    shared_state = SharedWorkerState(2)
    shared_state.record_heartbeat(0, "running")
    shared_state.record_heartbeat(1, other)
    assert shared_state.state == other


def test_an_outage_is_not_reported_as_stuck():
    shared_state = SharedWorkerState(2)
    for index in range(2):
        shared_state.record_heartbeat(index, "running")
    shared_state.record_outage(1, True)
    assert shared_state.get_instance_health(stuck_after_seconds=60) == "unavailable"
    assert shared_state.get_worker_health(1, stuck_after_seconds=-1) == "unavailable"
    assert shared_state.get_instance_health(stuck_after_seconds=-1) == "stuck"


def test_history_is_bounded_and_rates_use_the_last_seconds():
    history = History(now=0)
    for now in range(2, 1001, 2):
        counters = {"input": {"a": 20 * now}, "output": {}, "rejected_records": {}}
        history.add(now, counters, group_lag=now)
    assert history.get_points() == [HistoryPoint(t, 20, 0, 0, t) for t in range(702, 1001, 2)]
    assert history.get_rates(1001, {"input": {"a": 20_000 + 90}}) == {"input": {"a": 30}}


def test_the_summary_keeps_the_counts_and_history_of_a_dead_worker():
    def create_status(run_id, now, rate):
        warning = RecordWarning("rejected_records", "parse", rate, run_id, seconds_ago=rate)
        points = [HistoryPoint(now - age, rate, 0, 0, 0) for age in (4, 2, 0)]
        return Status(run_id, "running", False, now, [], {}, {}, [warning], {}, points)

    summarizer, peer = Summarizer(), Instance("peer", create_status("b", 5000, 1))
    summarizer.summarize(create_status("a", 100, 10), [peer])
    summary = summarizer.summarize(create_status("a", 102, 10), [Instance("peer", error="down")])
    assert summary.state == "degraded"
    assert summary.warnings == [RecordWarning("rejected_records", "parse", 11, "b", 3)]
    assert [point.input_rate for point in summary.history] == [11, 11, 10]


def test_samples_name_the_operator_in_punctuators_and_async_steps():
    sampler, labels = StackSampler(threading.get_ident()), []

    def record_location(*_):
        labels.append(sampler.get_location().label)

    class Ticker(Processor):
        def init(self):
            self.context.schedule(ms(1), record_location, clock="wall")

        def process(self, record):
            pass

    async def wait_until_awaited(key, value):
        await asyncio.to_thread(wait_until, lambda: sampler.get_location().label == "call")
        labels.append("call")

    builder = StreamsBuilder()
    stream = builder.stream("in", timestamp_extractor=lambda record: record_location() or 0)
    stream.peek(record_location, name="first").peek(record_location, name="second")
    stream.process(Ticker, name="ticker")
    stream.foreach_async(wait_until_awaited, name="call")
    with TopologyTestDriver(builder.build()) as driver:
        driver.input("in").pipe("a", 1)
        driver.advance_wall_clock(ms(1))
    assert labels == ["deserialize", "first", "second", "call", "ticker"]
