"""The gaps in each partition's read_committed output, while every partition gets input."""

import time
from collections import defaultdict
from itertools import pairwise

from confluent_kafka import OFFSET_END

_PRODUCE_INTERVAL_SECONDS = 0.004  # for each partition
_WARM_UP_SECONDS = 2


def measure_longest_pauses(fixture, partition_count, begin_event, has_ended):
    """Call `begin_event()` after a warm-up, and return each input partition's longest pause from
    then until `has_ended(seconds since the event)`."""
    producer = fixture.client.create_producer()
    consumer = fixture.client.create_consumer(fixture.sink, OFFSET_END)
    start_time, arrival_times, event_time = time.monotonic(), defaultdict(list), None
    while event_time is None or not has_ended(time.monotonic() - event_time):
        for partition in range(partition_count):
            producer.produce(fixture.source, b"1", f"probe{partition}", partition=partition)
        time.sleep(_PRODUCE_INTERVAL_SECONDS)
        for message in consumer.consume(10_000, 0):
            arrival_times[message.key()].append(time.monotonic())
        if event_time is None and time.monotonic() - start_time > _WARM_UP_SECONDS:
            assert len(arrival_times) == partition_count
            event_time = time.monotonic()
            begin_event()
    end_time = time.monotonic()
    producer.flush()
    consumer.close()
    return {
        partition: max(
            later - earlier
            for earlier, later in pairwise([*arrival_times[b"probe%d" % partition], end_time])
            if later > event_time
        )
        for partition in range(partition_count)
    }
