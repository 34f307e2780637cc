"""The workloads' topologies on pystreams. Each takes a builder and the job's parameters."""

import json
from datetime import timedelta
from pathlib import Path

from pystreams import (
    HoppingWindows,
    JoinWindows,
    SessionWindows,
    SlidingWindows,
    TumblingWindows,
    serdes,
)

NO_GRACE = timedelta(0)


def get_window_size(job):
    return timedelta(milliseconds=job["window_ms"])


def add_totals(orders):
    return orders.filter(lambda key, order: order["qty"] > 1).map_values(
        lambda order: {**order, "total": order["qty"] * order["price"]}
    )


def write_windows(table, job):
    table.to_stream().map(
        lambda window, total: (window.key, {"start": window.start, "total": total})
    ).to(job["output"])


def sum_quantities(builder, job, windows):
    totals = (
        builder.stream(job["orders"])
        .group_by_key()
        .windowed_by(windows, emit="final")
        .aggregate(lambda: 0, lambda key, order, total: total + order["qty"], store="totals")
    )
    write_windows(totals, job)


def build_transform(builder, job):
    add_totals(builder.stream(job["orders"])).to(job["output"])


def build_count(builder, job):
    by_item = builder.stream(job["orders"]).group_by(lambda key, order: order["item"])
    by_item.count(store="counts").to_stream().to(job["output"])


def build_enrich(builder, job):
    users = builder.table(job["users"], store="users")
    orders = builder.stream(job["orders"])
    orders.join(users, lambda order, user: {**order, **user}).to(job["output"])


def build_window(builder, job):
    sum_quantities(builder, job, TumblingWindows(get_window_size(job), grace=NO_GRACE))


def build_hopping(builder, job):
    size = get_window_size(job)
    sum_quantities(builder, job, HoppingWindows(size, size / 5, grace=NO_GRACE))


def build_sliding(builder, job):
    sum_quantities(builder, job, SlidingWindows(get_window_size(job), grace=NO_GRACE))


def build_sessions(builder, job):
    windows = SessionWindows(get_window_size(job), grace=NO_GRACE)
    by_user = builder.stream(job["orders"]).group_by_key()
    write_windows(by_user.windowed_by(windows, emit="final").count(store="counts"), job)


def build_stream_join(builder, job):
    size = get_window_size(job)
    builder.stream(job["orders"]).join(
        builder.stream(job["payments"]),
        lambda order, payment: {**order, **payment},
        windows=JoinWindows(size, size, grace=NO_GRACE),
    ).to(job["output"])


def build_outer_join(builder, job):
    size = get_window_size(job)
    builder.stream(job["orders"]).outer_join(
        builder.stream(job["payments"]),
        lambda order, payment: {**(order or {}), **(payment or {})},
        windows=JoinWindows(size, size, grace=NO_GRACE),
    ).to(job["output"])


def build_foreign_key(builder, job):
    builder.table(job["orders"], store="orders").join(
        builder.table(job["users"], store="users"),
        lambda order, user: {**order, **user},
        foreign_key=lambda order: order["user"],
    ).to_stream().to(job["output"])


def build_regroup(builder, job):
    latest_orders = builder.table(job["orders"], store="orders")
    latest_orders.group_by(lambda user, order: (order["item"], order["qty"])).reduce(
        lambda total, qty: total + qty, subtractor=lambda total, qty: total - qty, store="totals"
    ).to_stream().to(job["output"])


def update_profile(user, order, profile):
    profile["count"] += 1
    profile["total"] += order["qty"]
    profile["items"] = [*profile["items"][-9:], order["item"]]
    return profile


def build_profile(builder, job):
    builder.stream(job["orders"]).group_by_key().aggregate(
        lambda: {"count": 0, "total": 0, "items": []}, update_profile, store="profiles"
    ).to_stream().to(job["output"])


def build_rekeyed_join(builder, job):
    prices = builder.table(job["prices"], store="prices")
    by_item = builder.stream(job["orders"]).select_key(lambda user, order: order["item"])
    by_item.join(prices, lambda order, price: {**order, **price}).to(job["output"])


def build_avro(builder, job):
    schema = json.loads(Path(job["schema_directory"], "priced_order.avsc").read_text())
    orders = builder.stream(job["orders"], value_serde=serdes.Avro(registry=job["registry_url"]))
    output_serde = serdes.Avro(schema, registry=job["registry_url"])
    add_totals(orders).to(job["output"], value_serde=output_serde)


def build_restore(builder, job):
    table = builder.table(job["keys"], store="table")
    builder.stream(job["probes"]).join(table, lambda probe, value: value).to(job["output"])


def build_backlog(builder, job):
    windows = TumblingWindows(get_window_size(job), grace=timedelta(seconds=5))
    by_country = builder.stream(job["orders"]).group_by(lambda key, order: order["country"])
    write_windows(by_country.windowed_by(windows).count(store="counts"), job)


TOPOLOGIES = {
    name.removeprefix("build_").replace("_", "-"): function
    for name, function in globals().items()
    if name.startswith("build_")
}
