"""Join a re-keyed backlog to a changing table on three instances, of which one is frozen and one
is killed, and check that every order gets the row of its own time."""

import argparse
import os
import random
import signal
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tests.cluster.fixture import ClusterFixture
from tests.helpers import wait_until
from tests.servers.kafka import KafkaCluster

PARTITION_COUNT = 6
ITEM_COUNT = 1000
ORDERS_PER_UPDATE = 10
FREEZE_SECONDS = 15  # longer than session_timeout
_SEND_BATCH = 50_000


def build_topology(builder, name):
    join_by_item(builder.stream(f"{name}.in"), builder.table(f"{name}.other"), name)


def build_cyclic_topology(builder, name):
    prices = builder.table(f"{name}.other")
    orders = builder.stream(f"{name}.in").left_join(prices, lambda order, _: order, name="first")
    join_by_item(orders, prices, name)


def join_by_item(orders, prices, name):
    by_item = orders.map(lambda order, value: (value[0], [order, value[1]]))
    by_item.left_join(prices, lambda order, price: [*order, price]).to(f"{name}.out")


def send_backlog(fixture, order_count):
    """Each order carries the price that its item has at the order's timestamp."""
    rng, prices = random.Random(1), {}
    start = time.time_ns() // 1_000_000 - 2 * order_count
    for first in range(0, order_count, _SEND_BATCH):
        orders, updates = [], []
        for number in range(first, min(first + _SEND_BATCH, order_count)):
            if number % ORDERS_PER_UPDATE == 0:
                item = f"item-{rng.randrange(ITEM_COUNT)}"
                prices[item] = number
                updates.append((item, number, start + 2 * number))
            item = f"item-{rng.randrange(ITEM_COUNT)}"
            orders.append((str(number), [item, prices.get(item)], start + 2 * number + 1))
        fixture.client.send(fixture.other, updates)
        fixture.send(orders)


def run_with_faults(fixture, topology, order_count):
    """Return the number of orders that were committed when each fault began."""
    apps = [fixture.spawn(topology, name, before=[(pause,)]) for name in "abc"]
    wait_until(
        lambda: len(shares := fixture.list_partition_counts()) == 3 and all(shares),
        "three owners",
        *apps,
    )
    survivor, frozen, killed = apps
    for app in apps:
        app.await_running()
        app.call(resume)
    frozen_at = wait_until(fixture.sum_committed_offsets, "the first commit", *apps)
    frozen.send_signal(signal.SIGSTOP)
    wait_for_progress(
        fixture, lambda: fixture.sum_committed_offsets() >= order_count // 2, survivor, killed
    )
    killed_at = fixture.sum_committed_offsets()
    killed.kill()
    time.sleep(FREEZE_SECONDS)
    frozen.send_signal(signal.SIGCONT)
    wait_for_progress(fixture, partial(is_drained, fixture), survivor, frozen)
    fixture.await_processed(survivor, frozen)
    return frozen_at, killed_at


def wait_for_progress(fixture, condition, *apps):
    """The timeout applies to each commit, so it does not depend on the size of the backlog."""
    get_offsets = partial(fixture.client.get_committed_offsets, fixture.name)
    while not condition():
        offsets = get_offsets()
        wait_until(lambda old=offsets: get_offsets() != old or condition(), "a commit", *apps)
        time.sleep(0.1)


def is_drained(fixture):
    committed = fixture.client.get_committed_offsets(fixture.name)
    ends = fixture.client.get_end_offsets(*{topic for topic, _ in committed})
    return all(committed.get(partition, 0) >= end for partition, end in ends.items())


def pause(app):
    app.pause()


def resume(app):
    app.resume()


def check_output(fixture, order_count):
    """Return the counts of results with a wrong price, and of orders without exactly one result."""
    result_counts, wrong_count = bytearray(order_count), 0
    for message in fixture.client.read(fixture.sink):
        order, expected_price, price = message.value
        result_counts[int(order)] += 1
        wrong_count += price != expected_price
    return wrong_count, order_count - result_counts.count(1)


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.faults.rekeyed_join", description=__doc__
    )
    parser.add_argument("--orders", type=int, default=3_000_000)
    parser.add_argument(
        "--cycle", action="store_true", help="also look up the table before re-keying"
    )
    options = parser.parse_args()
    order_count = options.orders
    topology = build_cyclic_topology if options.cycle else build_topology
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = os.environ.get("PYSTREAMS_TEST_KAFKA")
        servers = (
            servers or stack.enter_context(KafkaCluster(directory / "kafka")).bootstrap_servers
        )
        fixture = ClusterFixture(servers, f"rekeyed-{uuid.uuid4().hex[:8]}", directory, stack)
        fixture.create(fixture.other, partitions=PARTITION_COUNT)
        send_backlog(fixture, order_count)
        frozen_at, killed_at = run_with_faults(fixture, topology, order_count)
        wrong_count, miscounted = check_output(fixture, order_count)
    print(
        f"{order_count:,} orders, frozen at {frozen_at:,} and killed at {killed_at:,}: "
        f"{wrong_count:,} got a row of another time, {miscounted:,} were lost or duplicated"
    )
    return bool(wrong_count or miscounted)


if __name__ == "__main__":
    # The instances import their functions by module name, which must not be __main__.
    from tests.faults import rekeyed_join

    sys.exit(rekeyed_join.main())
