"""One topology in a file run, and on Kafka across a restart without local state."""

import random
from datetime import timedelta
from pathlib import Path

from pystreams import CalendarWindows
from pystreams import aggregations as ag
from tests.cli.shell import Shell
from tests.cluster.conftest import create_fixture  # noqa: F401
from tests.helpers import wait_until

ROOT = Path(__file__).parents[2]
HOUR = 3_600_000
START = 1_774_652_400_000  # 2026-03-28 00:00 in Berlin, the day before one of 23 hours
DAY_STARTS = [START, START + 24 * HOUR, START + 47 * HOUR, START + 71 * HOUR]


def summarize_days(builder, name):
    days = CalendarWindows("day", time_zone="Europe/Berlin", grace=timedelta(0))
    by_item = builder.stream(f"{name}.in").group_by(lambda user, order: order["item"])
    by_item.windowed_by(days, emit="final").agg(
        total=ag.sum("price"), prices=ag.count_distinct("price"), highest=ag.max("price")
    ).to_stream().map(lambda day, row: (f"{day.key} {day.start} {day.end}", row)).to(f"{name}.out")


def generate_orders():
    rng = random.Random(1)
    return [
        (f"u{rng.randrange(9)}", {"item": rng.choice("abc"), "price": rng.randrange(9)}, time)
        for time in range(START, DAY_STARTS[-1], HOUR // 2)
    ]


def compute_expected(orders):
    prices = {}
    for _, order, time in orders:
        index = max(index for index, start in enumerate(DAY_STARTS) if start <= time)
        key = f"{order['item']} {DAY_STARTS[index]} {DAY_STARTS[index + 1]}"
        prices.setdefault(key, []).append(order["price"])
    return sorted(
        (key, {"total": sum(own), "prices": len(set(own)), "highest": max(own)})
        for key, own in prices.items()
    )


def test_a_file_run(tmp_path):
    orders = generate_orders()
    with Shell(tmp_path) as shell:
        shell.app("""
            from tests.aggregations.test_runtimes import summarize_days
            summarize_days(builder, "app")
        """)
        shell.write("in.jsonl", [{"key": k, "value": v, "timestamp": t} for k, v, t in orders])
        result = shell.run("run app.py --input app.in=in.jsonl", PYTHONPATH=str(ROOT))
    assert sorted(result.pairs) == compute_expected(orders)


def test_on_kafka_across_a_restore(create_fixture, kafka):  # noqa: F811
    fixture, orders = create_fixture(kafka), generate_orders()
    fixture.create(partitions=2)
    fixture.send(orders[:70])
    fixture.await_processed(first := fixture.start(summarize_days, "a"))
    first.stop()
    fixture.send([*orders[70:], ("u0", {"item": "a", "price": 0}, START + 1000 * HOUR)])
    second, expected = fixture.start(summarize_days, "b", cache_bytes=0), compute_expected(orders)
    wait_until(lambda: len(fixture.read_output()) >= len(expected), "the last day to close", second)
    assert sorted(fixture.read_output()) == expected
