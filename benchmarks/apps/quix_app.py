"""Runs one workload on Quix Streams. The only argument is the job, as JSON."""

import json
import sys

from quixstreams import Application
from quixstreams.dataframe.windows import Sum


def read_topic(app, topic):
    return app.dataframe(app.topic(topic))


def build_transform(app, job):
    orders = read_topic(app, job["orders"]).filter(lambda order: order["qty"] > 1)
    return orders.apply(lambda order: {**order, "total": order["qty"] * order["price"]})


def build_count(app, job):
    def increment_count(order, state):
        count = state.get("count", 0) + 1
        state.set("count", count)
        return count

    orders = read_topic(app, job["orders"])
    by_item = orders.group_by("item", key_serializer="str", key_deserializer="bytes")
    return by_item.apply(increment_count, stateful=True)


def build_enrich(app, job):
    return read_topic(app, job["orders"]).join_asof(
        read_topic(app, job["users"]), on_merge=lambda order, user: {**order, **user}
    )


def build_window(app, job):
    return (
        read_topic(app, job["orders"])
        .tumbling_window(job["window_ms"])
        .agg(total=Sum("qty"))
        .final(closing_strategy="partition")
        .apply(lambda result: {"start": result["start"], "total": result["total"]})
    )


def build_stream_join(app, job):
    return read_topic(app, job["orders"]).join_interval(
        read_topic(app, job["payments"]),
        on_merge=lambda order, payment: {**order, **payment},
        backward_ms=job["window_ms"],
        forward_ms=job["window_ms"],
        grace_ms=2 * job["window_ms"],
    )


TOPOLOGIES = {
    "transform": build_transform,
    "count": build_count,
    "enrich": build_enrich,
    "window": build_window,
    "stream-join": build_stream_join,
}


def main(job):
    app = Application(
        job["bootstrap_servers"],
        consumer_group=job["application_id"],
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        state_dir=job["state_dir"],
        loglevel="WARNING",
        commit_interval=5.0,
        producer_extra_config={"linger.ms": 100, "queue.buffering.max.messages": 1_000_000},
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
    )
    TOPOLOGIES[job["topology"]](app, job).to_topic(app.topic(job["output"]))
    app.run()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
