"""A count goes from 4 to 12 partitions on Kafka, with unread records and a SIGKILL."""

import time

from tests.changes.commands import TIMEOUT_SECONDS, run_command, start_command
from tests.cluster.topologies import count
from tests.helpers import wait_until


def run_rescale(fixture, key_count):
    """Yield lines that describe the run."""

    def send(step):
        producer = fixture.client.create_producer()  # a new one knows the current partition count
        for number in range(0, key_count, step):
            producer.produce(fixture.source, b"1", f"key{number}")
        assert producer.flush(TIMEOUT_SECONDS) == 0

    def has_grown():
        return len(fixture.client.list_topics()[f"{fixture.name}-counts-changelog"]) == 12

    fixture.create(partitions=4)
    send(1)
    run_command(fixture, count, "run APP --stop-at end")
    send(3)
    fixture.client.add_partitions(fixture.source, 12)
    send(5)
    with start_command(fixture, count, "rescale APP --yes") as killed:
        try:
            wait_until(lambda: has_grown() or killed.poll() is not None, timeout=TIMEOUT_SECONDS)
        finally:
            killed.kill()
        errors = killed.communicate()[1]
    assert has_grown(), errors
    start_time = time.monotonic()
    output = run_command(fixture, count, "rescale APP --yes").strip()
    yield f"after the SIGKILL: {output}, in {time.monotonic() - start_time:.1f} s"
    send(1)
    run_command(fixture, count, "run APP --stop-at end")
    updates = [[] for _ in range(key_count)]
    for key, value in fixture.read_output():
        updates[int(key.removeprefix("key"))].append(value)
    for number, counts in enumerate(updates):
        assert counts == list(range(1, 3 + (number % 3 == 0) + (number % 5 == 0))), number
    yield f"each of the {key_count:,} keys was counted once per record, in order"
