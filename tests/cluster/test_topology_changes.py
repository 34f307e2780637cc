"""Deployments that add a table, change `emit` or drop an output, on the memory transport."""

import re
from collections import Counter
from functools import partial
from operator import add, itemgetter, sub

import pytest

from pystreams import SessionWindows, SlidingWindows, TumblingWindows, stores
from pystreams import aggregations as ag
from pystreams.errors import MissingTopicError, UpgradeError
from pystreams.record import TopicPartition
from pystreams.runtime.task import record_queue
from pystreams.serdes import Json, String
from pystreams.transport.memory import MemoryTransport
from tests.helpers import ms

DAY_MS = 86_400_000


def write(memory, topic, key, value, timestamp=None):
    memory.now += 1
    data = Json().serialize(value, topic)
    partition = TopicPartition(topic, 0)
    memory.cluster.append([(partition, timestamp or memory.now, key.encode(), data, [])])


def copy_users(builder, name):
    builder.stream("app.other").to("app.out")


def copy_and_join_users(builder, name):
    users = builder.table("app.other")
    users.to_stream().to("app.out")
    builder.stream("app.in").left_join(users, lambda *pair: [*pair]).to("app.out")


def test_a_new_table_gets_the_rows_that_a_stream_had_consumed(memory):
    for key, city in (("ada", "Paris"), ("bob", "Rome"), ("ada", "London"), ("bob", None)):
        write(memory, "app.other", key, city)
    assert len(memory.run(copy_users)) == 4
    write(memory, "app.other", "cy", "Oslo")
    assert memory.run(copy_and_join_users, [("ada", 1), ("bob", 2), ("cy", 3)]) == [
        ("cy", "Oslo"),
        ("ada", [1, "London"]),
        ("bob", [2, None]),
        ("cy", [3, "Oslo"]),
    ]
    changelog_end = memory.log("app-app.other-table-changelog").end
    assert memory.run(copy_and_join_users) == []
    assert memory.log("app-app.other-table-changelog").end == changelog_end


@pytest.mark.parametrize("is_rolled_back", [False, True])
def test_a_backfill_survives_crashes_and_feeds_derived_tables(memory, monkeypatch, is_rolled_back):
    def count_users(builder, name):
        users = builder.stream("app.other")
        users.to("app.out")
        if has_table:
            table = users.filter(lambda *_: True).to_table().repartition()
            table.group_by(lambda _, city: (city, 1)).count(store="cities")

    has_table = False
    for number in range(30):
        write(memory, "app.other", f"user-{number % 20}", f"city-{number % 3}")
    assert len(memory.run(count_users)) == 30
    has_table = True
    monkeypatch.setattr(record_queue, "_MAX_BATCH_RECORDS", 2)
    memory.cluster.chunk_records = 2
    for _ in range(3):
        app = memory.start(count_users)
        app.drain(process=False)
        for _ in range(3):
            app._worker.run_once()
        app.crash()
    assert 0 < memory.cluster.group("app").offsets["app.other", 0].offset < 30
    if is_rolled_back:
        has_table = False
        for topic in [*memory.cluster.topics]:
            if topic.endswith(("-changelog", "-repartition")):
                memory.cluster.delete_topic(topic)
        assert memory.run(count_users) == []
        has_table = True
    app = memory.start(count_users)
    app.drain()
    assert dict(app.store("cities").all()) == Counter(f"city-{n % 3}" for n in range(10, 30))
    app.stop()
    assert len(app.read("app.out", {}, String(), Json())) == 30


@pytest.mark.parametrize(
    "derive",
    [
        lambda table: table.group_by(lambda _, value: (value, 1)).count(store="new"),
        lambda table: table.filter(lambda *_: True, store="new"),
        lambda table: table.repartition(store="new"),
    ],
)
def test_a_new_store_that_derives_from_an_existing_table_is_refused(memory, derive):
    memory.run(lambda builder, _: builder.table("app.in", store="old"), [("ada", "London")])
    with pytest.raises(UpgradeError, match="'new' is new, but derives from table 'old'"):
        memory.run(lambda builder, _: derive(builder.table("app.in", store="old")))


def test_a_new_aggregate_of_an_existing_tables_updates_starts_empty(memory):
    def count_updates(builder, name):
        updates = builder.table("app.in", store="old").to_stream()
        updates.group_by_key().count().to_stream().to("app.out")

    memory.run(lambda builder, _: builder.table("app.in", store="old"), [("ada", "London")])
    assert memory.run(count_updates, [("ada", "Paris")]) == [("ada", 1)]


WINDOWS = [
    TumblingWindows(ms(10), grace=ms(0)),
    SlidingWindows(ms(10), grace=ms(0)),
    SessionWindows(ms(10), grace=ms(0)),
]


def run_windows(memory, windows, emit, records, *, uses_agg=False):
    def count_windows(builder, name):
        grouped = builder.stream("app.in").group_by_key().windowed_by(windows, emit=emit)
        if uses_agg:
            counts = grouped.agg(n=ag.count(), store=store).to_stream().map_values(itemgetter("n"))
        else:
            counts = grouped.count(store=store).to_stream()
        counts.map(lambda window, count: (window.key, count)).to("app.out")

    is_session = isinstance(windows, SessionWindows)
    store = (
        stores.session("counts", retention=ms(DAY_MS))
        if is_session
        else stores.window("counts", size=ms(10), retention=ms(DAY_MS))
    )
    for key, timestamp in records:
        write(memory, "app.in", key, 1, timestamp)
    return memory.run(count_windows)


@pytest.mark.parametrize("uses_agg", [False, True])
@pytest.mark.parametrize("windows", WINDOWS, ids=lambda windows: type(windows).__name__)
def test_changing_emit_loses_and_repeats_no_closed_window(memory, monkeypatch, windows, uses_agg):
    monkeypatch.setattr("pystreams.state.committed.PAGE_SIZE", 2)
    run = partial(run_windows, memory, windows, uses_agg=uses_agg)
    assert run("final", [("a", 100), ("b", 200), ("c", 200), ("d", 200)]) == [("a", 1)]
    if uses_agg and isinstance(windows, SlidingWindows):  # its open windows are not stored
        with pytest.raises(UpgradeError, match="with final results"):
            run("update", [])
        return
    assert run("update", []) == [("b", 1), ("c", 1), ("d", 1)]
    assert run("update", [("e", 300), ("f", 400)]) == [("e", 1), ("f", 1)]
    assert run("final", []) == []
    assert run("final", [("g", 500)]) == [("f", 1)]
    assert run("update", []) == [("g", 1)]


def run_regrouped_windows(memory, windows, mode, records):
    """Return the last total of all windows' counts."""

    def sum_counts(builder, name):
        grouped = builder.stream("app.in").group_by_key()
        emit = "final" if mode == "final" else "update"
        counts = grouped.windowed_by(windows, emit=emit).count(store="counts")
        if mode == "suppressed":
            counts = counts.suppress("window_closes")
        if mode != "not regrouped":
            totals = counts.group_by(lambda _, count: ("all", count)).reduce(add, sub)
            totals.to_stream().to("app.out")

    for key, timestamp in records:
        write(memory, "app.in", key, 1, timestamp)
    return dict(memory.run(sum_counts)).get("all")


@pytest.mark.parametrize("windows", WINDOWS[::2], ids=lambda windows: type(windows).__name__)
def test_a_regroup_never_adds_an_open_window_twice(memory, windows):
    run = partial(run_regrouped_windows, memory, windows)
    assert run("update", [("a", 100), ("b", 100)]) == 2
    with pytest.raises(UpgradeError, match="would add those windows twice"):
        run("final", [])
    assert run("suppressed", [("a", 101), ("b", 102), ("c", 300)]) == 4


def test_a_new_regroup_never_subtracts_what_it_did_not_add(memory):
    run = partial(run_regrouped_windows, memory, WINDOWS[0])
    run("not regrouped", [("a", 100), ("b", 100)])
    with pytest.raises(UpgradeError, match="that it never added"):
        run("update", [])
    assert run("final", [("a", 101), ("b", 102), ("c", 300)]) == 4
    assert run("update", [("c", 301)]) == 6


def test_a_pattern_may_match_no_topic_after_the_first_start(memory):
    def join_pattern(builder, name):
        events = builder.stream(re.compile(r"app\.in.*"))
        rekeyed = builder.stream("app.other").select_key(lambda _, value: value)
        counts = rekeyed.group_by_key().count()
        events.left_join(counts, lambda *pair: [*pair]).to("app.out")

    memory.cluster.delete_topic("app.in")
    with pytest.raises(MissingTopicError, match="no topic matches"):
        run_without_waiting_for_topics(memory, join_pattern)
    memory.cluster.create_topic("app.in", 1)
    assert memory.run(join_pattern, [("ada", 1)]) == [("ada", [1, None])]
    memory.cluster.delete_topic("app.in")
    write(memory, "app.other", "key", "ada")
    run_without_waiting_for_topics(memory, join_pattern)
    assert memory.log("app-app.other-count-changelog").end
    memory.cluster.create_topic("app.in", 1)
    assert memory.run(join_pattern, [("ada", 2)]) == [("ada", [2, 1])]


def run_without_waiting_for_topics(memory, topology):
    app = memory.start(topology)
    app._input_topics.add("app.in")
    try:
        app.drain()
    finally:
        app.stop()


def test_a_former_output_is_checked_for_lost_markers_for_a_week(memory, monkeypatch):
    create_producer, scopes = MemoryTransport.create_producer, []

    def record_scope(transport, transactional_id, get_scope=None):
        if get_scope:
            scopes.append(get_scope().output_topics)
        return create_producer(transport, transactional_id, get_scope)

    monkeypatch.setattr(MemoryTransport, "create_producer", record_scope)
    memory.run(lambda builder, _: builder.stream("app.in").to("app.other"))
    for days in (30, 6, 2, 0):
        memory.now += days * DAY_MS
        memory.run(lambda builder, _: builder.stream("app.in").to("app.out"))
    assert ["app.other" in topics for topics in scopes] == [True, True, True, True, False]
