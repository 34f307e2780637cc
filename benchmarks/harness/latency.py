"""Measures the time from producing an order to reading its result with read_committed."""

import statistics
import time
from collections import defaultdict, deque
from contextlib import closing
from typing import Any, NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition

from benchmarks.harness.datasets import PARTITION_COUNT, START_MS
from benchmarks.harness.process import AppProcess, read_peak_memory_mib
from benchmarks.harness.trial import Trial
from benchmarks.harness.validation import InvalidOutputError, validate_output

MAX_ORDER_COUNT = 20_000  # sent at the pace of their timestamps: 1,000 per second
WARM_UP_FRACTION = 0.5  # a JVM compiles slowly at this rate
RESULT_TIMEOUT_SECONDS = 60


class _InputRecord(NamedTuple):
    delay_ms: int  # after START_MS
    is_order: bool  # a table row sorts before an order with the same timestamp
    topic: str
    key: str
    value: bytes
    output_key: bytes


def measure_latency(trial: Trial) -> dict[str, Any]:
    records = _create_schedule(trial)
    # The result of the first order, which follows the initial table rows, shows that the app is up.
    startup_count = next(index for index, record in enumerate(records) if record.is_order) + 1
    broker = trial.broker
    with trial.run_app() as app, closing(broker.create_consumer()) as consumer:
        producer = broker.create_producer(linger_ms=0)
        partitions = range(PARTITION_COUNT)
        consumer.assign(
            [TopicPartition(trial.output_topic, n, OFFSET_BEGINNING) for n in partitions]
        )
        _measure_latencies(records[:startup_count], producer, consumer, app)
        latencies = _measure_latencies(records[startup_count:], producer, consumer, app)
        peak_mib = read_peak_memory_mib(app.pid)
    output = broker.read_topic(trial.output_topic)
    counts = validate_output(trial.workload.topology, trial.inputs, output)
    percentiles = statistics.quantiles(latencies[int(WARM_UP_FRACTION * len(latencies)) :], n=100)
    return counts | {"p99_ms": percentiles[98], "p50_ms": percentiles[49], "peak_mib": peak_mib}


def _create_schedule(trial: Trial) -> list[_InputRecord]:
    records = []
    for role, dataset in trial.inputs.items():
        topic, table = trial.create_input_topic(role), dataset.table
        for row, value in zip(table.to_pylist(), dataset.encode(table["value"]), strict=True):
            delay_ms, item = row["event_time"] - START_MS, row["value"].get("item", "").encode()
            records.append(_InputRecord(delay_ms, role == "orders", topic, row["key"], value, item))
    return sorted(records)


def _measure_latencies(
    records: list[_InputRecord], producer: Producer, consumer: Consumer, app: AppProcess
) -> list[float]:
    """Return milliseconds by order. An item's next result belongs to its oldest pending order."""
    unsent = deque(records)
    pending_delays: dict[bytes, deque[int]] = defaultdict(deque)
    order_count = sum(record.is_order for record in records)
    latencies: dict[int, float] = {}
    start_time, start_epoch_ms = time.monotonic(), time.time_ns() // 1_000_000
    while len(latencies) < order_count:
        elapsed_ms = 1000 * (time.monotonic() - start_time)
        while unsent and unsent[0].delay_ms <= elapsed_ms:
            record = unsent.popleft()
            timestamp = start_epoch_ms + record.delay_ms
            producer.produce(record.topic, record.value, record.key, timestamp=timestamp)
            if record.is_order:
                pending_delays[record.output_key].append(record.delay_ms)
        producer.poll(0)
        if (message := consumer.poll(0.001)) is None:
            app.require_alive()
            if elapsed_ms > records[-1].delay_ms + 1000 * RESULT_TIMEOUT_SECONDS:
                raise app.create_error(f"only {len(latencies)} of {order_count} results arrived")
        elif message.error():
            raise KafkaException(message.error())
        elif not pending_delays[message.key()]:
            raise InvalidOutputError(f"a result for key {message.key()!r} has no pending order")
        else:
            # Measured from the scheduled send time, so that a late send cannot hide a delay.
            delay_ms = pending_delays[message.key()].popleft()
            latencies[delay_ms] = 1000 * (time.monotonic() - start_time) - delay_ms
    return [latencies[delay_ms] for delay_ms in sorted(latencies)]
