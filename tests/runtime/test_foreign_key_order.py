"""What uses a foreign-key join's result gets the same on a backlog as live."""

import random
from collections import defaultdict

import pytest

from pystreams import StreamsBuilder
from pystreams.topology.plan import Plan
from pystreams.topology.timing import Timing
from tests.runtime.test_event_time import pipe_all


def join_orders(orders, users, kind="join"):
    return getattr(orders, kind)(
        users, lambda order, user: [order, user], foreign_key=lambda order: order[0]
    )


def generate_records(seed, count=300):
    rng = random.Random(seed)
    for timestamp in range(1, count):
        order, user = f"order-{rng.randrange(4)}", f"user-{rng.randrange(3)}"
        value = rng.choice([None, *[timestamp] * 5])
        yield rng.choice(
            [
                ("orders", order, value and [rng.choice([None, user, user]), value], timestamp),
                ("users", user, value, timestamp),
                ("views", order, timestamp, timestamp),
            ]
        )


def read_by_key(driver, topic):
    values = defaultdict(list)
    for record in driver.output(topic).read():
        values[record.key].append(record.value)
    return values


@pytest.mark.parametrize("kind", ["join", "left_join"])
@pytest.mark.parametrize("partition_count", [1, 3])
def test_results_and_lookups_equal_a_live_run(make_driver, kind, partition_count):
    builder = StreamsBuilder()
    joined = join_orders(builder.table("orders"), builder.table("users"), kind)
    joined.to_stream().to("results")
    builder.stream("views").left_join(joined, lambda *pair: [*pair]).to("lookups")
    live, backlog = (
        make_driver(builder.build()),
        make_driver(builder.build(), partitions=partition_count),
    )
    pipe_all(live, generate_records(1), backlog=False)
    pipe_all(backlog, generate_records(1))
    for topic in ("results", "lookups"):
        expected = read_by_key(live, topic)
        assert len(expected) == 4
        assert read_by_key(backlog, topic) == expected


@pytest.mark.parametrize("seed", range(4))
def test_final_rows_do_not_depend_on_the_order_of_timestamps(make_driver, seed):
    builder, rng = StreamsBuilder(), random.Random(seed)
    join_orders(builder.table("orders"), builder.table("users")).to_stream().to("results")
    records = [(*r[:3], rng.randrange(1, 99)) for r in generate_records(seed) if r[0] != "views"]
    driver = make_driver(builder.build(), partitions=3)
    pipe_all(driver, records)
    rows = {key: value for _, key, value, _ in records}
    expected = {
        key: [value, rows[value[0]]]
        for key, value in rows.items()
        if key.startswith("order") and value and rows.get(value[0])
    }
    results = read_by_key(driver, "results")
    assert {key: values[-1] for key, values in results.items() if values[-1]} == expected


def test_left_values_without_a_serde_are_still_joined(make_driver, caplog):
    builder = StreamsBuilder()
    orders = builder.table("orders").map_values(tuple)  # plain JSON cannot hold a tuple
    joined = orders.join(builder.table("users"), lambda o, u: o[1] + u, foreign_key=lambda o: o[0])
    joined.to_stream().to("results")
    driver = make_driver(builder.build())
    updates = [("orders", "order", ["ada", amount], amount) for amount in (10, 20)]
    pipe_all(driver, [("users", "ada", 1, 1), *updates], backlog=False)
    assert read_by_key(driver, "results") == {"order": [11, 21]}
    assert "value_serde" in caplog.text


def join_self(builder, repartition):
    staff = builder.table("staff")
    join_orders(staff, repartition(staff))


def join_result_to_left_table(builder, repartition):
    orders = builder.table("orders")
    joined = join_orders(orders, builder.table("users"))
    repartition(joined).join(repartition(orders), lambda *pair: [*pair])


@pytest.mark.parametrize("build", [join_self, join_result_to_left_table])
def test_a_repartition_removes_a_cycle(build):
    def is_ordered(repartition):
        builder = StreamsBuilder()
        build(builder, repartition)
        plan = Plan(builder.build().graph)
        return Timing(plan).ordered == plan.writers.keys()

    assert not is_ordered(lambda node: node)
    assert is_ordered(lambda node: node.repartition())
