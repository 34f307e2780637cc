import os
import re
import signal

from tests.cluster.topologies import count, invert
from tests.helpers import wait_until


def worker_pids(process):
    """In the order in which they first ran."""
    return [int(pid) for pid in dict.fromkeys(re.findall(r" (\d+) \S+ is running", process.output))]


def await_workers(fixture, process, started):
    wait_until(lambda: len(worker_pids(process)) == started, "the workers to run", process)
    wait_until(lambda: len(fixture.client.list_members(fixture.name)) == 2, "both to join", process)
    return worker_pids(process)


def test_a_killed_worker_is_replaced(fixture):
    fixture.create(partitions=4)
    records = [(f"key{number}", 1) for number in range(50)]
    process = fixture.spawn(count, workers=2)
    pids = await_workers(fixture, process, 2)
    fixture.send(records)
    os.kill(pids[0], signal.SIGKILL)
    await_workers(fixture, process, 3)
    fixture.send(records)
    fixture.await_processed(process)
    process.stop()
    assert fixture.read_counts() == {key: 2 for key, _ in records}
    assert fixture.client.list_members(fixture.name) == []


def test_one_workers_error_stops_them_all(fixture):
    fixture.create()
    fixture.send([("key", 0)], partition=1)
    process = fixture.spawn(invert, workers=2)
    assert process.wait() == 1
    assert re.search(r"ProcessingError: worker \d: .* partition 1, offset 0", process.output)


def test_workers_do_not_outlive_their_supervisor(fixture):
    fixture.create()
    process = fixture.spawn(count, workers=2)
    await_workers(fixture, process, 2)
    process.send_signal(signal.SIGKILL)
    process.wait()  # which includes the end of the workers' output
    assert process.lines.count("state stopped\n") == 2
