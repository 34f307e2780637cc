"""Stored state stays right and bounded: equal keys, changed grace, expiry and large fan-outs."""

import random
from datetime import timedelta

import pytest

from pystreams import (
    JoinWindows,
    SessionWindows,
    SlidingWindows,
    StreamsBuilder,
    TumblingWindows,
    serdes,
    stores,
)
from pystreams.record import TopicPartition
from pystreams.runtime.worker.committer import TaskCommitter
from pystreams.testing import TopologyTestDriver
from tests.helpers import ms, pairs, values

WINDOW_KINDS = [TumblingWindows, SessionWindows, SlidingWindows]


def get_cluster(driver):
    return driver._app.cluster


def read_changelog(driver, store):
    """Return the entries that compaction would keep."""
    log = get_cluster(driver).log(TopicPartition(f"app-{store}-changelog", 0))
    latest = {record.key: record.value for record in log.records}
    return {key: value for key, value in latest.items() if value is not None}


def build_counts(windows, emit="update"):
    builder = StreamsBuilder()
    counts = builder.stream("in").group_by_key().windowed_by(windows, emit=emit).count(store="s")
    counts.to_stream().select_key(lambda window, _: f"{window.key}@{window.start}").to("out")
    return builder.build()


def redeploy(driver, topology):
    with TopologyTestDriver(topology) as other:
        driver._app.plan = other._app.plan
    driver.restart()


@pytest.mark.parametrize("kind", WINDOW_KINDS)
def test_a_longer_grace_reopens_no_window_and_applies_to_open_ones(kind, make_driver):
    driver = make_driver(build_counts(kind(ms(10), grace=ms(0))))
    for timestamp in (101, 102, 1000):
        driver.input("in").pipe("a", 1, timestamp=timestamp)
    values(driver)
    redeploy(driver, build_counts(kind(ms(10), grace=ms(5000))))
    driver.input("in").pipe("a", 1, timestamp=103)
    assert values(driver) == []
    driver.input("in").pipe("b", 1, timestamp=3000)
    driver.input("in").pipe("a", 1, timestamp=1000)
    assert values(driver)[-1] == 2


@pytest.mark.parametrize("emit", ["update", "final"])
@pytest.mark.parametrize("kind", WINDOW_KINDS)
def test_expired_windows_leave_the_changelog(kind, emit, make_driver):
    driver = make_driver(build_counts(kind(ms(10), grace=ms(0)), emit))
    for number in range(400):
        driver.input("in").pipe(f"key-{number // 3}", 1, timestamp=number * 4)
        if number == 200:
            driver.restart()
    assert 0 < len(read_changelog(driver, "s")) < 25


def test_expired_join_records_and_versions_leave_the_changelog(builder, make_driver):
    windows = JoinWindows(ms(10), ms(10), grace=ms(0))
    builder.stream("a").outer_join(builder.stream("b"), lambda *_: 1, windows=windows, name="j")
    builder.table("c", store=stores.versioned("versions", history=ms(10)))
    driver = make_driver(builder.build())
    for number in range(300):
        driver.input("a").pipe(f"key-{number}", 1, timestamp=number * 4)
        driver.input("c").pipe("key", None if number % 2 else number, timestamp=number * 4)
    assert 0 < len(read_changelog(driver, "j-left")) < 30
    assert 0 < len(read_changelog(driver, "versions")) < 10


def test_a_record_on_the_far_boundary_finds_its_session_and_partner(builder, make_driver):
    stream = builder.stream("in")
    sessions = stream.group_by_key().windowed_by(SessionWindows(ms(10), grace=ms(0))).count()
    sessions.to_stream().select_key(lambda window, _: window.key).to("out")
    windows = JoinWindows(ms(0), ms(10), grace=ms(0))
    stream.join(builder.stream("other"), lambda *_: "joined", windows=windows).to("joined")
    driver = make_driver(builder.build())
    driver.input("in").pipe("a", 1, timestamp=100)
    driver.input("in").pipe("b", 1, timestamp=110)
    driver.input("other").pipe("a", 1, timestamp=110)
    driver.input("in").pipe("a", 1, timestamp=110)
    assert pairs(driver)[-1] == ("a", 2)
    assert values(driver, "joined") == ["joined", "joined"]


@pytest.mark.parametrize("step", ["suppress", *WINDOW_KINDS])
def test_equal_keys_meet_and_are_emitted_as_spelled(step, builder, make_driver):
    groups = builder.stream("in", key_serde=serdes.Json()).group_by_key()
    if step == "suppress":
        results = groups.count().suppress(ms(50)).to_stream()
    else:
        counts = groups.windowed_by(step(ms(10), grace=ms(0)), emit="final").count()
        results = counts.to_stream().select_key(lambda w, _: w.key, key_serde=serdes.Json())
    results.to("out")
    driver = make_driver(builder.build())
    spellings = [b'{"shop":4,"item":"tea"}', b'{"item":"tea","shop":4.0}']
    for key in (*spellings, spellings[0]):
        driver.input("in", key_serde=serdes.Bytes()).pipe(key, 1, timestamp=100)
    driver.restart()
    driver.input("in").pipe("other", 1, timestamp=1000)
    (record,) = driver.output("out", key_serde=serdes.Bytes()).read()
    assert (record.key, record.value) == (spellings[0], 3)


def test_a_large_fan_out_is_committed_in_pages_and_survives_a_crash(builder, monkeypatch):
    monkeypatch.setattr("pystreams.operators.foreign_key.PAGE_SIZE", 10)
    orders, shops = builder.table("orders"), builder.table("shops")
    orders.join(shops, lambda _, name: name, foreign_key=str).to_stream().to("out")
    with TopologyTestDriver(builder.build(), commit_interval=timedelta(0)) as driver:
        with driver.backlog():
            for number in range(200):
                driver.input("orders").pipe(f"order-{number}", "shop")
        begin_commit, commit_count = TaskCommitter.begin_commit, 0

        def crash_at_fifth_commit(committer, generation):
            nonlocal commit_count
            if (commit_count := commit_count + 1) == 5:
                raise KeyboardInterrupt
            begin_commit(committer, generation)

        monkeypatch.setattr(TaskCommitter, "begin_commit", crash_at_fifth_commit)
        with pytest.raises(KeyboardInterrupt), driver.backlog():
            driver.input("shops").pipe("shop", "old")
            driver.input("shops").pipe("shop", "new")
        assert read_changelog(driver, "shops-table").keys() == {b"shop"}
        driver.restart()
        results = {}
        for key, name in pairs(driver):
            results.setdefault(key, []).append(name)
        assert results == {f"order-{number}": ["old", "new"] for number in range(200)}
        assert commit_count > 40


def test_a_fan_out_has_results_before_its_last_answer_is_sent(builder, monkeypatch):
    monkeypatch.setattr("pystreams.operators.foreign_key.PAGE_SIZE", 10)
    orders, shops = builder.table("orders"), builder.table("shops")
    answer_counts = []

    def join_shop(_, name):
        cluster = get_cluster(driver)
        (topic,) = (topic for topic in cluster.topics if "-answers-" in topic)
        answer_counts.append(sum(cluster.log(TopicPartition(topic, n)).end for n in range(3)))
        return name

    orders.join(shops, join_shop, foreign_key=str).to_stream().to("out")
    with TopologyTestDriver(builder.build(), partitions=3, commit_interval=timedelta(0)) as driver:
        with driver.backlog():
            for number in range(200):
                driver.input("orders").pipe(f"order-{number}", "shop", timestamp=1)
        with driver.backlog():
            for number in range(10):  # so that no commit has the progress of the update itself
                driver.input("shops").pipe(f"shop-{number}", "name", timestamp=2)
            driver.input("shops").pipe("shop", "name", timestamp=3)
    assert len(answer_counts) == 200
    assert answer_counts[-1] - answer_counts[0] > 100


@pytest.mark.parametrize("emit", ["update", "final"])
def test_sliding_windows_follow_an_aggregate_of_none(emit, builder, make_driver):
    groups = builder.stream("in").group_by_key()
    totals = groups.windowed_by(SlidingWindows(ms(10), grace=ms(0)), emit=emit).aggregate(
        int, lambda _, value, total: None if value == "reset" else total + value, store="s"
    )
    totals.to_stream().select_key(lambda window, _: str(window.start)).to("out")
    driver = make_driver(builder.build())
    driver.input("in").pipe("a", 1, timestamp=100)
    driver.input("in").pipe("a", "reset", timestamp=105)
    driver.restart()
    store = driver.store("s")
    assert {window.start for window, _ in [*store.all(), *store.fetch("a")]} <= {90}
    driver.input("in").pipe("a", 2, timestamp=108)
    driver.input("in").pipe("b", "reset", timestamp=1000)
    deleted = {"95": None, "990": None} if emit == "update" else {}
    assert dict(pairs(driver)) == {"90": 1, "98": 2, "101": 2, "106": 2, **deleted}


@pytest.mark.parametrize("kind", WINDOW_KINDS)
def test_windows_expire_after_emit_changes_from_final_to_update(kind):
    windows = kind(ms(10), grace=ms(0))
    with TopologyTestDriver(build_counts(windows, "final")) as driver:
        driver.input("in").pipe("withheld", 0, timestamp=100)
    with TopologyTestDriver(build_counts(windows)) as redeployed:
        redeployed._app.cluster = get_cluster(driver)
        redeployed.restart()
        for timestamp in (200, 300, 400):
            redeployed.input("in").pipe(f"key-{timestamp}", 0, timestamp=timestamp)
        assert values(redeployed) == [1, 1, 1, 1]
        assert {window.key for window, _ in redeployed.store("s").all()} == {"key-400"}


@pytest.mark.parametrize("seed", range(4))
def test_unmatched_records_of_both_sides_stay_in_time_order_across_pages(
    seed, builder, make_driver, monkeypatch
):
    """A downstream window would drop a record that is out of order as late."""
    monkeypatch.setattr("pystreams.state.committed.PAGE_SIZE", 3)
    windows, rng = JoinWindows(ms(100), ms(100), grace=ms(0)), random.Random(seed)
    left, right = builder.stream("left"), builder.stream("right")
    left.outer_join(right, lambda one, other: one or other, windows=windows).to("out")
    driver, timestamps = make_driver(builder.build()), list(range(1, 40))
    for timestamp in timestamps:
        topic = "right" if rng.random() < (seed + 1) / 5 else "left"
        driver.input(topic).pipe(f"key-{timestamp}", timestamp, timestamp=timestamp)
    driver.input("left").pipe("last", 0, timestamp=10_000)
    assert values(driver) == timestamps
