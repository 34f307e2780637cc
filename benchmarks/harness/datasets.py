"""The seeded data sets. Each is generated on first use and partitioned as by Java's producer."""

import io
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import duckdb
import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pystreams.partitioning import murmur2

PARTITION_COUNT = 4
START_MS = 1_704_067_200_000  # 2024-01-01
HOUR_MS = 3_600_000
PRICE_INTERVAL_MS = 10
COUNTRIES = ["AU", "BR", "CA", "DE", "ES", "FR", "GB", "IN", "JP", "US"]
SCHEMA_DIRECTORY = Path(__file__).parents[1] / "apps"

# Keys, timestamps and values.
Columns = tuple[pa.Array, np.ndarray, pa.Array]


@dataclass(frozen=True)
class KeySpace:
    name: str
    user_count: int
    item_count: int
    # A user's index is user_count * uniform(0, 1) ** skew: 1 is uniform, 2 is Zipf with s = 0.5.
    skew: int
    # Added to the user's index for each preceding order, so that old users stop appearing.
    drift: float = 0


DEFAULT_KEYS = KeySpace("default", 60_000, 5_000, skew=2)
LARGE_KEYS = KeySpace("large", 500_000, 500_000, skew=1)
DRIFTING_KEYS = replace(DEFAULT_KEYS, name="drifting", drift=0.2)


def encode_json(values: pa.Array) -> list[bytes]:
    relation = duckdb.connect().from_arrow(pa.table({"value": values}))
    return relation.select("encode(to_json(value))").to_arrow_table().column(0).to_pylist()


@dataclass(frozen=True, eq=False)
class DataSet:
    """The contents of one input topic."""

    topic: str
    record_count: int
    generate: Callable[[], Columns]
    encode: Callable[[pa.Array], list[bytes]] = encode_json

    @cached_property
    def table(self) -> pa.Table:
        """Columns key, event_time, value, partition_id and record_offset, in produce order."""
        keys, timestamps, values = self.generate()
        partitions = compute_partitions(keys)
        offsets = np.empty(len(keys), np.int64)
        for partition in range(PARTITION_COUNT):
            mask = partitions == partition
            offsets[mask] = np.arange(mask.sum())
        columns = {"key": keys, "event_time": timestamps, "value": values}
        return pa.table(columns | {"partition_id": partitions, "record_offset": offsets})

    @cached_property
    def end_offsets(self) -> list[int]:
        partitions = self.table["partition_id"].to_numpy()
        return np.bincount(partitions, minlength=PARTITION_COUNT).tolist()

    def select_records(self, topic: str, indices: np.ndarray) -> DataSet:
        """Return the records at `indices` as a data set for `topic`."""
        table = self.table.take(indices)
        keys, values = table["key"].combine_chunks(), table["value"].combine_chunks()
        columns = keys, table["event_time"].to_numpy(), values
        return DataSet(topic, len(indices), lambda: columns, self.encode)

    def replace_values(self, value: bytes) -> DataSet:
        return replace(self, encode=lambda values: [value] * len(values))


def compute_partitions(keys: pa.Array) -> np.ndarray:
    encoded = keys.dictionary_encode()
    distinct_keys = encoded.dictionary.cast(pa.binary()).to_pylist()
    partitions = np.array([murmur2(key, PARTITION_COUNT) for key in distinct_keys], np.int32)
    return partitions[encoded.indices.to_numpy()]


def _format_ids(prefix: str, ids: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(ids).cast(pa.string()), "")


def _create_struct(**fields: object) -> pa.StructArray:
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))


@cache
def _generate_orders(count: int, keys: KeySpace, lag_ms: int = 0) -> pa.StructArray:
    """Orders 1 ms apart. Those whose user is in partition 0 are `lag_ms` earlier."""
    rng = np.random.default_rng(1)
    user_ids = keys.user_count * rng.random(count) ** keys.skew + keys.drift * np.arange(count)
    users = _format_ids("u", user_ids.astype(np.int64))
    return _create_struct(
        order_id=np.arange(count),
        user=users,
        item=_format_ids("i", rng.integers(keys.item_count, size=count)),
        qty=rng.integers(1, 9, count),
        price=rng.integers(100, 50_000, count) / 100,
        country=pa.array(COUNTRIES).take(rng.integers(len(COUNTRIES), size=count)),
        ts=START_MS + np.arange(count) - lag_ms * (compute_partitions(users) == 0),
    )


@cache
def get_orders(count: int, keys: KeySpace = DEFAULT_KEYS, lag_ms: int = 0) -> DataSet:
    def generate() -> Columns:
        orders = _generate_orders(count, keys, lag_ms)
        return orders.field("user"), orders.field("ts").to_numpy(), orders

    return DataSet(f"bench-orders-{keys.name}-{count}-lag-{lag_ms}", count, generate)


@cache
def get_orders_by_id(count: int, keys: KeySpace = DEFAULT_KEYS) -> DataSet:
    def generate() -> Columns:
        orders = _generate_orders(count, keys)
        return orders.field("order_id").cast(pa.string()), orders.field("ts").to_numpy(), orders

    return DataSet(f"bench-orders-by-id-{keys.name}-{count}", count, generate)


@cache
def get_users(keys: KeySpace = DEFAULT_KEYS) -> DataSet:
    def generate() -> Columns:
        ids = np.arange(keys.user_count)
        tier_indices = np.random.default_rng(2).integers(3, size=len(ids))
        tiers = pa.array(["free", "plus", "pro"]).take(tier_indices)
        values = _create_struct(name=_format_ids("User ", ids), tier=tiers)
        return _format_ids("u", ids), np.full(len(ids), START_MS - 1000), values

    return DataSet(f"bench-users-{keys.name}", keys.user_count, generate)


@cache
def get_payments(order_count: int, is_incomplete: bool = False) -> DataSet:
    """A payment 1 s after each order, except after every third if `is_incomplete`."""
    count = order_count - order_count // 3 * is_incomplete

    def generate() -> Columns:
        ids = np.arange(order_count)
        ids = ids[ids % 3 < 2] if is_incomplete else ids
        rng = np.random.default_rng(3)
        values = _create_struct(
            order_id=ids,
            amount=rng.integers(100, 400_000, count) / 100,
            method=pa.array(["card", "bank", "wallet"]).take(rng.integers(3, size=count)),
        )
        return _format_ids("", ids), START_MS + 1000 + ids, values

    return DataSet(f"bench-payments-{count}-of-{order_count}", count, generate)


@cache
def get_prices(order_count: int, keys: KeySpace = DEFAULT_KEYS, lag_ms: int = 0) -> DataSet:
    """A row for each item before the first order, then one update every PRICE_INTERVAL_MS."""
    update_count = (order_count + lag_ms) // PRICE_INTERVAL_MS
    count = keys.item_count + update_count

    def generate() -> Columns:
        rng = np.random.default_rng(4)
        updated_ids = rng.integers(keys.item_count, size=update_count)
        ids = np.concat([np.arange(keys.item_count), updated_ids])
        elapsed_ms = np.arange(update_count) * PRICE_INTERVAL_MS
        timestamps = START_MS - lag_ms + np.concat([np.full(keys.item_count, -1000), elapsed_ms])
        list_prices = rng.integers(100, 50_000, count) / 100
        values = _create_struct(list_price=list_prices, version=np.arange(count))
        return _format_ids("i", ids), timestamps, values

    return DataSet(f"bench-prices-{keys.name}-{order_count}-lag-{lag_ms}", count, generate)


@cache
def get_random_keys(count: int) -> DataSet:
    def generate() -> Columns:
        numbers = np.random.default_rng(5).choice(2**62, count, replace=False)
        keys = pa.array([f"{number:016x}" for number in numbers.tolist()])
        return keys, START_MS + np.arange(count), pa.array(np.arange(count))

    return DataSet(f"bench-random-keys-{count}", count, generate)


def read_avro_schema(name: str) -> str:
    return (SCHEMA_DIRECTORY / f"{name}.avsc").read_text()


def encode_avro(values: pa.Array, schema_name: str, schema_id: int) -> list[bytes]:
    """Encode `values` in the Confluent wire format."""
    schema = fastavro.parse_schema(json.loads(read_avro_schema(schema_name)))
    header, encoded = b"\0" + schema_id.to_bytes(4), []
    for row in values.to_pylist():
        buffer = io.BytesIO()
        fastavro.schemaless_writer(buffer, schema, row)
        encoded.append(header + buffer.getvalue())
    return encoded


@cache
def get_avro_orders(count: int, schema_id: int) -> DataSet:
    return replace(
        get_orders(count),
        topic=f"bench-avro-orders-{count}-schema-{schema_id}",
        encode=lambda values: encode_avro(values, "order", schema_id),
    )
