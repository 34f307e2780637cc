"""The planner removes cycles between sub-topologies, so that a backlog equals a live run."""

import re
from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from unittest.mock import Mock

import pytest

from pystreams import JoinWindows, Processor, StreamsBuilder, TumblingWindows, serdes, stores
from pystreams.dsl import cycles
from pystreams.errors import UpgradeError
from pystreams.testing import TopologyTestDriver
from pystreams.topology.plan import Plan
from tests.changes.memory_app import MemoryApp
from tests.helpers import ms, values

WINDOWS = JoinWindows(timedelta(0), timedelta(0), grace=timedelta(0))


def get_page(user, page):
    return page


def get_right(left, right):
    return right


def join_repartitioned_count(clicks, **options):
    counts = clicks.group_by(get_page, **options).count(store="counts")
    return clicks.left_join(counts, get_right, name="join")


def join_twice(clicks):
    counts = clicks.group_by(get_page).count(store="counts")
    return clicks.left_join(counts, get_right).left_join(counts, max)


def join_after_rekeying(clicks):
    counts = clicks.group_by_key().count(store="counts")
    return clicks.select_key(get_page).left_join(counts, get_right, name="join")


def join_as_stream(clicks):
    counts = clicks.group_by(get_page).count(store="counts")
    return clicks.join(counts.to_stream(), get_right, windows=WINDOWS, name="join")


def join_then_aggregate(clicks):
    return join_repartitioned_count(clicks).group_by_key().reduce(max).to_stream()


def build_topology(add_operators):
    builder = StreamsBuilder()
    add_operators(builder.stream("clicks")).to("out")
    return builder.build()


def list_repartitions(topology):
    plan = Plan(topology.graph)
    return {plan.sources[name].label.removesuffix("-repartition") for name in plan.writers}


@pytest.mark.parametrize("partitions", [1, 3])
@pytest.mark.parametrize("is_backlog", [False, True])
@pytest.mark.parametrize(
    "add_operators",
    [
        join_repartitioned_count,
        join_twice,
        join_after_rekeying,
        join_as_stream,
        join_then_aggregate,
    ],
)
def test_a_stream_finds_its_own_count(add_operators, is_backlog, partitions):
    with TopologyTestDriver(build_topology(add_operators), partitions=partitions) as driver:
        with driver.backlog() if is_backlog else nullcontext():
            for timestamp in range(4):
                driver.input("clicks").pipe("a", "a", timestamp=timestamp)
        assert [record.value for record in driver.output("out").read()] == [1, 2, 3, 4]


def join_unrelated_count(clicks):
    clicks.left_join(clicks.group_by_key().count(store="local"), get_right, name="local-join")
    return join_repartitioned_count(clicks)


@pytest.mark.parametrize(
    ("add_operators", "expected"),
    [
        (join_repartitioned_count, {"counts", "join-input"}),
        (join_unrelated_count, {"counts", "join-input"}),
        (join_after_rekeying, {"join", "counts-input"}),
        (join_as_stream, {"counts", "join-left-input"}),
        (lambda clicks: join_repartitioned_count(clicks, ordered=False), {"counts"}),
        (lambda clicks: clicks.join(clicks.group_by_key().count(), get_right), set()),
        (
            lambda clicks: clicks.repartition(name="own").join(
                clicks.group_by(get_page).count(store="counts"), get_right
            ),
            {"counts", "own"},
        ),
    ],
)
def test_only_necessary_repartitions_are_inserted(add_operators, expected):
    assert list_repartitions(build_topology(add_operators)) == expected


def test_build_does_not_change_the_builder():
    builder = StreamsBuilder()
    join_repartitioned_count(builder.stream("clicks"))
    assert builder.build().describe() == builder.build().describe()


def test_a_left_join_keeps_null_keys():
    with TopologyTestDriver(build_topology(join_repartitioned_count)) as driver:
        driver.input("clicks").pipe(None, "a")
        assert [(r.key, r.value) for r in driver.output("out").read()] == [(None, None)]


def build_transfers(is_merged=False, **options):
    """A transfer's key is its sender, and its value is its receiver."""
    builder = StreamsBuilder()
    accounts = builder.table("accounts", store="accounts")
    sent = builder.stream("transfers").join(accounts, lambda receiver, _: receiver)
    received = sent.select_key(lambda _, receiver: receiver).repartition(**options)
    results = received.left_join(accounts, get_right)
    (results.merge(sent) if is_merged else results).to("out")
    return builder.build()


def count_history_entries(driver):
    return sum(
        len(store.store.committed.read_page(b"", None, False, 10))
        for task in driver._app._worker.loop.task_manager.running.values()
        for store in task.store_partitions.values()
        if store.store.name == "accounts-earlier-rows"
    )


@pytest.mark.parametrize("is_merged", [False, True])
@pytest.mark.parametrize("partitions", [1, 3])
def test_a_second_lookup_of_one_table_finds_the_rows_of_its_own_time(partitions, is_merged):
    balances = [None, 1, 2, None, 4]
    with TopologyTestDriver(build_transfers(is_merged), partitions=partitions) as driver:
        with driver.backlog():
            driver.input("accounts").pipe("ada", 0, timestamp=0)
            for timestamp, balance in enumerate(balances):
                driver.input("accounts").pipe("bob", balance, timestamp=timestamp)
                driver.input("transfers").pipe("ada", "bob", timestamp=timestamp)
        assert [r.value for r in driver.output("out").read() if r.key == "bob"] == balances


def test_earlier_rows_expire_while_the_stream_is_idle():
    with TopologyTestDriver(build_transfers(), partitions=2) as driver:
        driver.input("accounts").pipe("ada", 0, timestamp=0)
        driver.input("transfers").pipe("ada", "bob", timestamp=1)
        for timestamp in range(10, 20):
            driver.input("accounts").pipe("bob", timestamp, timestamp=timestamp)
        assert count_history_entries(driver) == 0
        driver.input("transfers").pipe("ada", "bob", timestamp=5)
        assert [record.value for record in driver.output("out").read()] == [None, 19]


@pytest.mark.parametrize(
    ("ordered", "expected"), [(True, ["accounts", "accounts-earlier-rows"]), (False, ["accounts"])]
)
def test_only_an_ordered_cycle_adds_a_store(ordered, expected):
    assert list(build_transfers(ordered=ordered).graph.stores) == expected


@pytest.mark.parametrize("is_repartitioned_first", [False, True])
def test_earlier_rows_expire_while_a_window_is_open(builder, make_driver, is_repartitioned_first):
    accounts = builder.table("accounts", store="accounts")
    sent = builder.stream("transfers").join(accounts, lambda receiver, _: receiver)
    grouped = sent.group_by(get_right) if is_repartitioned_first else sent.group_by_key()
    finals = grouped.windowed_by(TumblingWindows(ms(10), grace=ms(0)), emit="final").reduce(max)
    finals.to_stream().select_key(get_right).join(accounts, get_right).to("out")
    driver = make_driver(builder.build(), partitions=2)
    driver.input("accounts").pipe("ada", 0, timestamp=0)
    driver.input("transfers").pipe("ada", "bob", timestamp=1)
    for timestamp in range(10, 20):
        driver.input("accounts").pipe("bob", timestamp, timestamp=timestamp)
    assert count_history_entries(driver) == 0
    driver.input("transfers").pipe("ada", "bob", timestamp=30)
    assert values(driver) == [19]


def test_earlier_rows_may_be_as_large_as_the_tables(builder, make_driver):
    store = stores.key_value("accounts", changelog_config={"max.message.bytes": 4_000_000})
    accounts = builder.table("accounts", store=store)
    sent = builder.stream("transfers").left_join(accounts, lambda receiver, _: receiver)
    sent.select_key(get_right).join(accounts, lambda _, row: row[0]).to("out")
    driver = make_driver(builder.build())
    with driver.backlog():
        for timestamp, letter in enumerate("ab"):
            driver.input("accounts").pipe("bob", letter * 2_000_000, timestamp=timestamp)
            driver.input("transfers").pipe("ada", "bob", timestamp=timestamp)
    assert values(driver) == ["a", "b"]


def build_object_key(number):
    return {"number": number, "bank": "a"}  # not in canonical order


def add_lookups(builder, *, has_second_lookup=True):
    accounts = builder.table("other", key_serde=serdes.Json(), store="accounts")
    stream = builder.stream("in", key_serde=serdes.Json()).left_join(accounts, lambda to, _: to)
    if has_second_lookup:
        stream = stream.select_key(lambda _, to: build_object_key(to), key_serde=serdes.Json())
        stream = stream.left_join(accounts, lambda to, row: [to, row])
    stream.to("out")


def test_rescale_moves_earlier_rows_with_their_table():
    app, numbers = MemoryApp(add_lookups, 2), range(8)
    for timestamp in range(0, 400, 8):
        for number in numbers:
            key, time = build_object_key(number), timestamp + number
            app.send(
                [("in", build_object_key(0), number, 2 * time), ("other", key, time, 2 * time + 1)]
            )
    app.run_iterations(6)
    app.add_partitions(6)
    summary = "\n".join(app.rescale().summary)
    assert re.search(r"move [1-9]\d* of the \d+ entries of store accounts-earlier-rows", summary)
    app.run()
    expected = [[time % 8, time - 8 if time >= 8 else None] for time in range(400)]
    assert sorted((value for _, value in app.read_output()), key=repr) == sorted(expected, key=repr)


def test_removing_the_second_lookup_keeps_the_table():
    def start(cluster=None, **options):
        return MemoryApp(partial(add_lookups, **options), 2, cluster)

    app, key = start(), build_object_key(1)
    app.send([("other", key, "row", 1)])
    app.run()
    with pytest.raises(UpgradeError, match=r"earlier-rows-changelog.* for a second lookup"):
        start(app.cluster, has_second_lookup=False).run()
    app.cluster.delete_topic("app-accounts-earlier-rows-changelog")
    start(app.cluster, has_second_lookup=False).run()
    app = start(app.cluster)
    app.send([("in", key, 1, 2)])
    app.run()
    assert [value for _, value in app.read_output()] == [[1, "row"]]


@pytest.mark.parametrize("is_repartitioned", [False, True])
@pytest.mark.parametrize(
    ("is_counted", "message"),
    [(False, "merges a stream with its own"), (True, "'receiver-repartition' is in a cycle")],
)
def test_a_remaining_cycle_is_logged(builder, caplog, is_repartitioned, is_counted, message):
    accounts = builder.table("accounts")
    sent = builder.stream("transfers").join(accounts, get_right)
    received = sent.select_key(get_right).join(accounts, get_right, name="receiver")
    merged = received.merge(sent.repartition() if is_repartitioned else sent)
    (merged.group_by_key().count().to_stream() if is_counted else merged).to("ledger")
    builder.build()
    assert (message in caplog.text) is not is_repartitioned


class ForwardAndAlert(Processor):
    def process(self, record):
        self.context.forward(record.key, record.value)
        self.context.set_timer(record.timestamp + 1)

    def on_timer(self, key, timestamp, name):
        self.context.forward(key, "alert")


def test_a_timer_does_not_take_the_order_time_of_a_table_that_runs_ahead(builder, make_driver):
    accounts = builder.table("accounts")
    stream = builder.stream("transfers").left_join(accounts, lambda receiver, _: receiver)
    stream = stream.select_key(get_right).left_join(accounts, lambda receiver, _: receiver)
    stream = stream.process_values(ForwardAndAlert).select_key(get_right)
    stream.join(accounts, get_right, name="third").to("out")
    driver, timestamps = make_driver(builder.build(), partitions=3), range(0, 4000, 2)
    with driver.backlog():
        for timestamp in timestamps:
            receiver = "abcdefgh"[timestamp // 2 % 8]
            driver.input("accounts").pipe(receiver, timestamp, timestamp=timestamp)
            driver.input("transfers").pipe("ada", receiver, timestamp=timestamp)
    assert sorted(values(driver)) == list(timestamps)


def test_joins_outside_a_cycle_are_not_candidates(monkeypatch):
    def count_plans(pipeline_count):
        builder = StreamsBuilder()
        add_lookups(builder)
        for index in range(pipeline_count):
            joined = builder.stream(f"in-{index}").join(builder.table(f"table-{index}"), get_right)
            joined.group_by_key().count()
        monkeypatch.setattr(cycles, "Plan", create_plan := Mock(wraps=Plan))
        builder.build()
        return create_plan.call_count

    assert count_plans(5) == count_plans(0)
