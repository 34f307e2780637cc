"""An application with every kind of store. It runs on the release and on the current code, so it
uses the public API only.

Usage: python application.py BOOTSTRAP_SERVERS APPLICATION_ID DIRECTORY [INSTANCE]
"""

import json
import logging
import sys
from datetime import timedelta
from operator import add, sub
from pathlib import Path

from pystreams import (
    HoppingWindows,
    JoinWindows,
    KafkaStreams,
    Processor,
    SessionWindows,
    SlidingWindows,
    StreamsBuilder,
    TumblingWindows,
    Windowed,
    serdes,
    stores,
)

SECOND = timedelta(seconds=1)
GRACE = 3 * SECOND
RETENTION = 60 * SECOND
CENTURY = timedelta(days=36_500)  # wall-clock expiry must not depend on the recording's age
WINDOWS = {
    "tumbling": TumblingWindows(20 * SECOND, grace=GRACE),
    "hopping": HoppingWindows(30 * SECOND, 15 * SECOND, grace=GRACE),
    "sliding": SlidingWindows(10 * SECOND, grace=GRACE),
    "session": SessionWindows(8 * SECOND, grace=GRACE),
}
JOIN_WINDOWS = JoinWindows(8 * SECOND, 6 * SECOND, grace=GRACE)
PARQUET_SCHEMA = {
    "type": "record",
    "name": "Order",
    "fields": [{"name": "id", "type": "long"}, {"name": "product", "type": "string"}],
}


def make_object_key(name):
    """The fields are not sorted, so the key's canonical bytes differ from its spelling."""
    return {"name": name, "area": "eu"}


def make_pair(left, right):
    return [left, right]


class HistoryProcessor(Processor):
    """Forwards what its window, session and versioned stores hold of a key's recent past."""

    def __init__(self, prefix):
        self._prefix = prefix

    def process(self, record):
        key, order_id, now = record.key, record.value["id"], record.timestamp
        windows, sessions, versions = (
            self.context.store(f"{self._prefix}-own-{kind}")
            for kind in ("windows", "sessions", "versions")
        )
        history = [
            [[window.start, window.end, value] for window, value in store.fetch(key, now - 20_000)]
            for store in (windows, sessions)
        ]
        self.context.forward(key, [*history, versions.get(key, as_of=now - 9000)])
        windows.put(Windowed(key, now, now + 1000), order_id)
        sessions.put(Windowed(key, now - 500 * (order_id % 7), now), order_id)
        versions.put(key, order_id if order_id % 9 else None)


class ApplicationBuilder:
    def __init__(self, application_id, directory):
        self.builder = StreamsBuilder()
        self._application_id = application_id
        self._directory = Path(directory)

    def build(self):
        builder, name = self.builder, self._application_id
        orders, prices = builder.stream(f"{name}.orders"), builder.stream(f"{name}.prices")
        self._add_keyed_operators("text", orders, prices, serdes.String(), lambda name: name)
        self._add_text_only_operators(orders, prices)

        def rekey(stream, topic):
            keyed = stream.select_key(lambda key, _: make_object_key(key), key_serde=serdes.Json())
            return keyed.repartition(name=topic)

        object_streams = rekey(orders, "object-orders"), rekey(prices, "object-prices")
        self._add_keyed_operators("object", *object_streams, serdes.Json(), make_object_key)
        return builder.build()

    def _add_keyed_operators(self, prefix, orders, prices, key_serde, make_key):
        ids = orders.map_values(lambda order: order["id"])
        grouped = ids.group_by_key()
        self._write_table(f"{prefix}-count", grouped.count(store=f"{prefix}-count"))
        ttl_store = stores.key_value(f"{prefix}-ttl", ttl=CENTURY)
        self._write_table(f"{prefix}-ttl", grouped.reduce(add, store=ttl_store))
        for kind, windows in WINDOWS.items():
            for emit in ("update", "final"):
                label = f"{prefix}-{kind}-{emit}"
                table = grouped.windowed_by(windows, emit=emit).reduce(add, store=label)
                self._write_table(label, table)
                if (kind, emit) == ("tumbling", "update"):
                    label = f"{prefix}-suppress-window"
                    self._write_table(label, table.suppress("window_closes", name=label))

        left, right = ids.filter(lambda _, id: id % 2), ids.filter_not(lambda _, id: id % 2)
        for how, join in (("inner", left.join), ("outer", left.outer_join)):
            label = f"{prefix}-{how}"
            self._write(label, join(right, make_pair, windows=JOIN_WINDOWS, name=label))

        specs = [
            stores.window(
                f"{prefix}-own-windows", retention=RETENTION, size=SECOND, key_serde=key_serde
            ),
            stores.session(f"{prefix}-own-sessions", retention=RETENTION, key_serde=key_serde),
            stores.versioned(f"{prefix}-own-versions", history=RETENTION, key_serde=key_serde),
        ]
        for spec in specs:
            self.builder.add_state_store(spec)
        history = orders.process_values(
            lambda: HistoryProcessor(prefix), stores=[spec.name for spec in specs]
        )
        self._write(f"{prefix}-processor", history)

        latest = orders.to_table(store=f"{prefix}-latest")
        regrouped = latest.group_by(
            lambda _, order: (make_key(order["product"]), order["id"]),
            key_serde=key_serde,
            name=f"{prefix}-regroup",
        )
        self._write_table(
            f"{prefix}-regroup", regrouped.reduce(add, sub, store=f"{prefix}-regroup")
        )
        priced = latest.left_join(
            prices.to_table(store=f"{prefix}-price"),
            make_pair,
            foreign_key=lambda order: make_key(order["product"]),
            name=f"{prefix}-foreign-key",
        )
        self._write_table(f"{prefix}-foreign-key", priced)

        products = self.builder.global_table(
            f"{self._application_id}.{prefix}-products",
            store=f"{prefix}-products",
            key_serde=key_serde,
        )
        described = orders.left_join(
            products,
            lambda order, product: [order["id"], product],
            key=lambda _, order: make_key(order["product"]),
        )
        self._write(f"{prefix}-global", described)

    def _add_text_only_operators(self, orders, prices):
        """Behind a repartition, what these emit depends on which task runs first."""
        totals = orders.group_by_key().count(store="held-count")
        self._write_table("suppress-time", totals.suppress(15 * SECOND, name="suppress-time"))
        price_history = prices.to_table(store=stores.versioned("price-history", history=RETENTION))
        delayed = orders.left_join(
            price_history,
            lambda order, price: [order["id"], price],
            grace=10 * SECOND,
            name="grace",
        )
        self._write("grace-join", delayed)
        rows = orders.map_values(lambda order: {"id": order["id"], "product": order["product"]})
        rows.to_parquet(
            self._directory / "parquet",
            schema=PARQUET_SCHEMA,
            topic="orders",
            store="parquet",
            max_age=CENTURY,
        )

    def _write_table(self, label, table):
        self._write(label, table.to_stream())

    def _write(self, label, stream):
        def format_key(key, _):
            parts = [key.key, key.start, key.end] if isinstance(key, Windowed) else [key]
            return f"{label} {json.dumps(parts)}"  # in the spelling that the operator emitted

        stream.select_key(format_key).to(
            f"{self._application_id}.output", key_serde=serdes.String(), value_serde=serdes.Json()
        )


def main(bootstrap_servers, application_id, directory, instance="state"):
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(process)d %(message)s")
    app = KafkaStreams(
        ApplicationBuilder(application_id, directory).build(),
        application_id=application_id,
        bootstrap_servers=bootstrap_servers,
        state_dir=Path(directory, instance),
        num_standby_replicas=1,
        session_timeout=6 * SECOND,
    )
    app.add_state_listener(lambda old, new: print("state", new, flush=True))
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
