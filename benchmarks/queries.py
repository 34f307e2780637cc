"""Query latency under full load: `python -m benchmarks.queries`.

One process runs an app on a backlog, with its HTTP server. This one sends it queries at random
times, without waiting for earlier responses, and times each from its scheduled send time.
"""

import argparse
import gc
import http.client
import json
import random
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import timedelta
from pathlib import Path

from benchmarks.harness import datasets
from benchmarks.harness.broker import Broker
from pystreams import KafkaStreams, StreamsBuilder, TumblingWindows
from pystreams.web import serve
from tests.servers import find_free_ports
from tests.servers.kafka import KafkaCluster

TARGET_MS = 20
CONNECTION_COUNT = 16
# The end of the backlog is excluded, since some partitions are drained by then.
LOADED_FRACTION = 0.9


def build_count(builder, topic, output):
    by_item = builder.stream(topic).group_by(lambda key, order: order["item"])
    by_item.count(store="state").to_stream().to(output)


def build_table(builder, topic, output):
    builder.table(topic, store="state")


def build_window(builder, topic, output):
    windows = TumblingWindows(timedelta(minutes=1), grace=timedelta(0))
    builder.stream(topic).group_by_key().windowed_by(windows).count(store="state")


# Each has a topology, a data set, and a function from an input row to its key in the store.
WORKLOADS = {
    "count": (build_count, datasets.get_orders, lambda row: row["value"]["item"]),
    "window": (build_window, datasets.get_orders, lambda row: row["key"]),
    "table": (build_table, datasets.get_random_keys, lambda row: row["key"]),
}
PATHS = {"key": "/stores/state/{}", "page": "/stores/state?limit=20"}


def run_app(workload, topic, name, servers, directory, port):
    builder = StreamsBuilder()
    WORKLOADS[workload][0](builder, topic, f"{name}-output")
    app = KafkaStreams(
        builder.build(), application_id=name, bootstrap_servers=servers, state_dir=directory
    )
    serve(app, port=int(port))
    app.run()


class Client:
    def __init__(self, port):
        self._port = port
        self._thread_local = threading.local()

    def get_status(self, path):
        if not hasattr(self._thread_local, "connection"):
            self._thread_local.connection = http.client.HTTPConnection(
                "127.0.0.1", self._port, timeout=30
            )
        try:
            self._thread_local.connection.request("GET", path)
            response = self._thread_local.connection.getresponse()
        except ConnectionError:
            self._thread_local.connection.close()
            raise
        body = response.read()
        is_key_missing = response.status == 404 and json.loads(body)["code"] == "no_such_key"
        return 200 if is_key_missing else response.status

    def wait_until_ready(self):
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            with suppress(ConnectionError):
                if self.get_status("/health/ready") == 200:
                    return
            time.sleep(0.05)
        raise TimeoutError("the app did not become ready")

    def measure_latency_ms(self, path, send_time):
        if (status := self.get_status(path)) != 200:
            raise RuntimeError(f"{path} returned HTTP status {status}")
        return (time.monotonic() - send_time) * 1000


def send_queries(client, paths, rate, stop_event):
    rng, send_time, futures = random.Random(1), time.monotonic(), []
    with ThreadPoolExecutor(CONNECTION_COUNT) as connections:
        while paths:
            send_time += rng.expovariate(rate)
            if stop_event.wait(send_time - time.monotonic()):
                break
            futures.append(
                connections.submit(client.measure_latency_ms, rng.choice(paths), send_time)
            )
    return sorted(future.result() for future in futures)


def measure_queries(broker, workload, dataset, paths, arguments):
    """Return the input records per second, and the sorted query latencies in milliseconds."""
    name, (port,) = f"queries-{uuid.uuid4().hex[:8]}", find_free_ports(1)
    broker.create_topic(f"{name}-output")

    def count_committed():
        return sum(broker.get_committed_offsets(name).get(dataset.topic, []))

    with ExitStack() as stack:
        stack.callback(broker.delete_application_topics, name)
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        job = [workload, dataset.topic, name, broker.bootstrap_servers, directory, str(port)]
        command = [sys.executable, "-m", "benchmarks.queries", "--app", *job]
        stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
        client, stop_event = Client(port), threading.Event()
        client.wait_until_ready()
        sender = stack.enter_context(ThreadPoolExecutor(1))
        stack.callback(stop_event.set)
        start_time, initial_count = time.monotonic(), count_committed()
        latencies = sender.submit(send_queries, client, paths, arguments.rate, stop_event)
        committed_count = initial_count
        while committed_count < LOADED_FRACTION * arguments.records:
            if time.monotonic() - start_time > arguments.seconds:
                break
            time.sleep(0.2)
            committed_count = count_committed()
        stop_event.set()
        return (committed_count - initial_count) / (
            time.monotonic() - start_time
        ), latencies.result()


def format_latencies(latencies):
    p50, p99, worst = (
        latencies[int(quantile * (len(latencies) - 1))] for quantile in (0.5, 0.99, 1)
    )
    verdict = "met" if p99 <= TARGET_MS else "missed"
    return (
        f", {len(latencies):,} queries: median {p50:.1f} ms, p99 {p99:.1f} ms "
        f"({TARGET_MS} ms {verdict}), worst {worst:.0f} ms"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--reads", nargs="+", choices=["none", *PATHS], default=["none", *PATHS])
    parser.add_argument("--records", type=int, default=3_000_000)
    parser.add_argument("--rate", type=float, default=100, help="queries a second")
    parser.add_argument("--seconds", type=float, default=20, help="the longest that a run lasts")
    parser.add_argument("--bootstrap-servers", help="instead of starting a broker")
    parser.add_argument("--app", nargs=6, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.app:
        run_app(*arguments.app)
        return
    gc.disable()  # a collection over the data set would count as latency
    with ExitStack() as stack:
        servers = arguments.bootstrap_servers
        if not servers:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            servers = stack.enter_context(KafkaCluster(directory, benchmark=True)).bootstrap_servers
        broker = Broker(servers)
        for workload in arguments.workloads:
            _, get_dataset, get_store_key = WORKLOADS[workload]
            dataset = get_dataset(arguments.records)
            broker.load_dataset(dataset)
            sample = dataset.table.take(list(range(0, dataset.record_count, 100)))
            keys = list(map(get_store_key, sample.to_pylist()))
            for read in arguments.reads:
                paths = [PATHS[read].format(key) for key in keys] if read in PATHS else []
                rate, latencies = measure_queries(broker, workload, dataset, paths, arguments)
                line = f"{workload}, {read}: {rate:,.0f} records/s"
                print(line + (format_latencies(latencies) if latencies else ""), flush=True)


if __name__ == "__main__":
    main()
