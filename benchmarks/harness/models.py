"""What each topology must write, as DuckDB SQL over its inputs.

Each input is a view named after its role, with the records that the system may have read: key,
event_time, value, partition_id, record_offset and is_processed, which is true if the record's
output must exist. The view `clocks` has each partition's stream_time, before which a window may
have been emitted, and its emit_time, before which it must have been.
"""

from dataclasses import dataclass

import pyarrow as pa

_ORDER = {
    "order_id": pa.int64(),
    "user": pa.string(),
    "item": pa.string(),
    "qty": pa.int64(),
    "price": pa.float64(),
    "country": pa.string(),
    "ts": pa.int64(),
}
_USER = {"name": pa.string(), "tier": pa.string()}
_PAYMENT = {"amount": pa.float64(), "method": pa.string()}
_PRICE = {"list_price": pa.float64(), "version": pa.int64()}
WINDOW_TYPE = pa.struct({"start": pa.int64(), "total": pa.int64()})


@dataclass(frozen=True)
class Model:
    value_type: pa.DataType
    # One row for each record that may be written: the columns of actual_sql, and is_required.
    expected_sql: str
    # Over the view `output`: key, value, partition_id and position.
    actual_sql: str = "SELECT partition_id, key, value.* FROM output"
    # An expression over `output` that must increase within each partition.
    partition_sequence: str | None = None
    # An expression over `output` that must be 1, 2, 3... for each key.
    key_sequence: str | None = None


def _create_window_model(windows_sql: str) -> Model:
    """`windows_sql` gives partition_id, key, start, total and the stream time that closes each."""
    return Model(
        WINDOW_TYPE,
        f"""
        SELECT *, close_time <= emit_time AS is_required
        FROM ({windows_sql}) JOIN clocks USING (partition_id)
        WHERE close_time <= stream_time
        """,
    )


def _create_hopping_model(overlap_count: int) -> Model:
    advance = f"({{window_ms}} // {overlap_count})"
    return _create_window_model(f"""
        SELECT partition_id, key, (slice - overlap) * {advance} AS start, sum(qty) AS total,
            start + {{window_ms}} AS close_time
        FROM (
            SELECT partition_id, key, event_time // {advance} AS slice, sum(value.qty) AS qty
            FROM orders GROUP BY ALL
        ), range({overlap_count}) AS series(overlap)
        GROUP BY partition_id, key, start
    """)


_TRANSFORM = Model(
    pa.struct(_ORDER | {"total": pa.float64()}),
    """
    SELECT partition_id, key, value.*, value.qty * value.price AS total, is_processed AS is_required
    FROM orders WHERE value.qty > 1
    """,
    partition_sequence="value.order_id",
)
_ORDERS_WITH_USERS_SQL = """
    SELECT o.partition_id, o.key, unnest(o.value), unnest(u.value), o.is_processed AS is_required
    FROM orders o JOIN users u ON o.value.user = u.key
"""

MODELS = {
    "transform": _TRANSFORM,
    "avro": _TRANSFORM,
    "count": Model(
        pa.int64(),
        """
        SELECT key, unnest(range(1, order_count + 1)) AS value, is_required FROM (
            SELECT value.item AS key, count(*) AS order_count, bool_and(is_processed) AS is_required
            FROM orders GROUP BY ALL
        )
        """,
        "SELECT key, value FROM output",
        key_sequence="value",
    ),
    "enrich": Model(
        pa.struct(_ORDER | _USER), _ORDERS_WITH_USERS_SQL, partition_sequence="value.order_id"
    ),
    "foreign-key": Model(pa.struct(_ORDER | _USER), _ORDERS_WITH_USERS_SQL),
    "window": _create_hopping_model(1),
    "hopping": _create_hopping_model(5),
    "sessions": _create_window_model("""
        SELECT partition_id, key, min(event_time) AS start, count(*) AS total,
            max(event_time) + {window_ms} + 1 AS close_time
        FROM (
            SELECT *, count_if(gap > {window_ms}) OVER by_time AS session_index
            FROM (
                SELECT partition_id, key, event_time,
                    event_time - lag(event_time, 1, 0) OVER (PARTITION BY key ORDER BY event_time)
                    AS gap
                FROM orders
            )
            WINDOW by_time AS (PARTITION BY key ORDER BY event_time ROWS UNBOUNDED PRECEDING)
        )
        GROUP BY partition_id, key, session_index
    """),
    # A window ends at each record, and one starts just after it unless that would be empty.
    "sliding": _create_window_model("""
        SELECT DISTINCT partition_id, key, start, total, start + {window_ms} + 1 AS close_time
        FROM (
            SELECT partition_id, key,
                unnest([event_time - {window_ms}, event_time + 1]) AS start,
                unnest([left_total, right_total]) AS total
            FROM (
                SELECT partition_id, key, event_time,
                    sum(value.qty) OVER (by_time RANGE {window_ms} PRECEDING) AS left_total,
                    sum(value.qty) OVER (
                        by_time RANGE BETWEEN 1 FOLLOWING AND {window_ms} + 1 FOLLOWING
                    ) AS right_total
                FROM orders WINDOW by_time AS (PARTITION BY key ORDER BY event_time)
            )
        )
        WHERE total IS NOT NULL
    """),
    "stream-join": Model(
        pa.struct(_ORDER | _PAYMENT),
        """
        SELECT o.partition_id, key, unnest(o.value), p.value.amount, p.value.method,
            o.is_processed AND p.is_processed AS is_required
        FROM orders o JOIN payments p USING (key)
        """,
        partition_sequence="value.order_id",
    ),
    "outer-join": Model(
        pa.struct(_ORDER | _PAYMENT),
        """
        SELECT o.partition_id, key, unnest(o.value), p.value.amount, p.value.method,
            coalesce(p.is_processed, o.event_time + {window_ms} < emit_time) AS is_required
        FROM orders o JOIN clocks USING (partition_id) LEFT JOIN payments p USING (key)
        WHERE p.key IS NOT NULL OR o.event_time + {window_ms} < stream_time
        """,
    ),
    # Updates from different partitions interleave, so only their count and the last are defined.
    "regroup": Model(
        pa.int64(),
        """
        WITH changes AS (
            SELECT value.item, value.qty, lead(value.item) OVER by_time AS next_item
            FROM orders WINDOW by_time AS (PARTITION BY key ORDER BY event_time)
        )
        SELECT item AS key, count(*) + count(*) FILTER (next_item != item) AS update_count,
            coalesce(sum(qty) FILTER (next_item IS NULL), 0) AS total, true AS is_required
        FROM changes GROUP BY item
        """,
        """
        SELECT key, count(*) AS update_count, arg_max(value, position) AS total
        FROM output GROUP BY key
        """,
    ),
    "profile": Model(
        pa.struct({"count": pa.int64(), "total": pa.int64(), "items": pa.list_(pa.string())}),
        """
        SELECT partition_id, key, row_number() OVER by_time AS count,
            sum(value.qty) OVER (by_time ROWS UNBOUNDED PRECEDING) AS total,
            list(value.item) OVER (by_time ROWS 9 PRECEDING) AS items, is_processed AS is_required
        FROM orders WINDOW by_time AS (PARTITION BY key ORDER BY event_time)
        """,
        key_sequence="value.count",
    ),
    # Any version of the item's row is valid here. ON_TIME_COUNT_SQL counts the right ones.
    "rekeyed-join": Model(
        pa.struct(_ORDER | _PRICE),
        """
        SELECT value.item AS key, value.*, value.item AS price_key, is_processed AS is_required
        FROM orders
        """,
        """
        SELECT o.* EXCLUDE (list_price, version), p.key AS price_key
        FROM (SELECT key, value.* FROM output) o
        LEFT JOIN (SELECT key, value.* FROM prices) p USING (version, list_price)
        """,
    ),
    "restore": Model(
        pa.int64(),
        "SELECT key, value, true AS is_required FROM probes",
        "SELECT key, value FROM output",
    ),
}

ON_TIME_COUNT_SQL = """
    SELECT count(*)
    FROM (SELECT key, value.ts, value.version FROM output) o
    JOIN (
        SELECT value.version, event_time AS valid_from,
            lead(event_time, 1, 1::BIGINT << 62) OVER (PARTITION BY key ORDER BY event_time)
            AS valid_to
        FROM prices
    ) USING (version)
    WHERE ts >= valid_from AND ts < valid_to
"""

# The sum of each window's last count, and the number of windows whose last count is too high.
BACKLOG_COUNT_SQL = """
    SELECT coalesce(sum(total), 0), count(*) FILTER (total > coalesce(order_count, 0))
    FROM (SELECT key, value.start, arg_max(value.total, position) AS total FROM output GROUP BY ALL)
    LEFT JOIN (
        SELECT value.country AS key, event_time - event_time % {window_ms} AS start,
            count(*) AS order_count
        FROM orders GROUP BY ALL
    ) USING (key, start)
"""
