"""The input of `application.py`, in stages, and its results in a form that can be compared."""

import json
import random
from collections import defaultdict
from pathlib import Path

import pyarrow.parquet

from tests.upgrade.application import make_object_key

PARTITION_COUNT = 3
TOPICS = ("orders", "prices", "text-products", "object-products", "output")
STAGE_SIZES = (40, 30, 15, 25, 25, 25)
RECORDED_STAGE_COUNT = 3

_START_TIME = 1_700_000_000_000
_USERS = [f"user{number}" for number in range(8)]
_PRODUCTS = [f"product{number}" for number in range(5)]
# The order of these operators' output, or their intermediate values, depend on task scheduling.
_UNORDERED = ("inner", "outer")
_LAST_VALUE_ONLY = ("regroup", "foreign-key")


def generate_stages():
    """Return a list of (topic, key, value, timestamp) for each stage."""
    rng, now, order_id = random.Random(1), _START_TIME, 0
    stages = [[] for _ in STAGE_SIZES]
    for product in _PRODUCTS:
        stages[0].append(("text-products", product, product.upper(), now))
        stages[0].append(("object-products", make_object_key(product), product.upper(), now))
    for stage, size in zip(stages, STAGE_SIZES, strict=True):
        for _ in range(size):
            now, order_id = now + rng.randrange(100, 1500, 10), order_id + 1
            delay = rng.choice((0, 0, 0, 0, 1205))  # out of order, but within the grace period
            order = {"id": order_id, "product": rng.choice(_PRODUCTS)}
            stage.append(("orders", rng.choice(_USERS), order, now - delay))
            if rng.random() < 0.4:
                stage.append(("prices", rng.choice(_USERS + _PRODUCTS), order_id, now + 2))
        # These users never order again: only stored subscriptions can update their join results.
        for product in _PRODUCTS if stage is stages[0] else ():
            order_id += 1
            stage.append(("orders", f"once-{product}", {"id": order_id, "product": product}, now))
    stages[-1] += [("prices", product, -1, now + 3) for product in _PRODUCTS]
    # One far later record per user closes all earlier windows, wherever its key is placed.
    for number, user in enumerate(_USERS * 2):
        order = {"id": order_id + 1 + number, "product": _PRODUCTS[number % 4]}
        stages[-1].append(("orders", user, order, now + 600_000))
    return stages


def list_order_ids(stages):
    return [value["id"] for stage in stages for topic, _, value, _ in stage if topic == "orders"]


def build_records(application_id, stages):
    """Return each input as (topic, -1 for the key's partition, key, value, timestamp, headers)."""
    return [
        (f"{application_id}.{topic}", -1, _encode_key(key), json.dumps(value).encode(), time, [])
        for stage in stages
        for topic, key, value, time in stage
    ]


def _encode_key(key):
    return (key if isinstance(key, str) else json.dumps(key, separators=(",", ":"))).encode()


def summarize_output(records):
    """Map each output key to its [value, timestamp] pairs, without what scheduling decides."""
    updates = defaultdict(list)
    for key, value, timestamp in records:
        updates[key.decode()].append([value and json.loads(value), timestamp])
    summary = {}
    for key, values in updates.items():
        label = key.partition(" ")[0]
        if label.endswith(_UNORDERED):
            summary[key] = sorted(values, key=json.dumps)
        elif not label.endswith(_LAST_VALUE_ONLY):
            summary[key] = values
        elif values[-1][0]:  # a group that has emptied need not have been seen at all
            summary[key] = values[-1][0]
    return summary


def read_parquet_ids(directory):
    files = Path(directory, "parquet").rglob("*.parquet")
    tables = [pyarrow.parquet.ParquetFile(file).read() for file in files]
    return sorted(id for table in tables for id in table["id"].to_pylist())
