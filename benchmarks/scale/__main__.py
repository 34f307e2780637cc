"""Run one scalability or recovery measurement of pystreams, on a broker of its own."""

import argparse
import os
import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.scale import (
    changelog,
    crash,
    distinct,
    failover,
    fanout,
    idle,
    memory,
    partitions,
    rebalance,
    rescale,
    retention,
    sessions,
    shapes,
    soak,
    takeover,
)
from tests.cluster.fixture import ClusterFixture
from tests.servers.kafka import KafkaCluster

MEASUREMENTS = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        changelog,
        crash,
        distinct,
        failover,
        fanout,
        idle,
        memory,
        partitions,
        rebalance,
        rescale,
        retention,
        sessions,
        shapes,
        soak,
        takeover,
    )
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    commands = parser.add_subparsers(dest="name", required=True)
    for name, module in MEASUREMENTS.items():
        command = commands.add_parser(name, help=module.__doc__)
        command.add_argument("--size", type=int, default=module.DEFAULT_SIZE, help=module.SIZE_HELP)
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="scale-")))
        cluster = stack.enter_context(KafkaCluster(directory, benchmark=True))
        fixture = ClusterFixture(cluster.bootstrap_servers, arguments.name, directory, stack)
        for line in MEASUREMENTS[arguments.name].run_measurement(fixture, arguments.size):
            print(f"{line} (load average {os.getloadavg()[0]:.1f})", flush=True)


if __name__ == "__main__":
    main()
