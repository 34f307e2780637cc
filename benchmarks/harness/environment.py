"""Starts the broker and installs the systems for a run."""

import os
import platform
import re
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.harness.broker import Broker
from benchmarks.harness.process import pin_thread
from benchmarks.harness.systems import CACHE_DIRECTORY, System
from benchmarks.harness.trial import Environment
from tests.servers.kafka import KafkaCluster

BROKER_SETTINGS = {
    # Kafka's default intervals, not the short ones that tests use.
    "log.retention.check.interval.ms": None,
    "log.cleaner.backoff.ms": None,
    # Deleted output leaves the page cache before it is written back during a later trial.
    "log.segment.delete.delay.ms": 100,
}


def create_environment(bootstrap_servers: str | None, stack: ExitStack) -> Environment:
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        sys.exit("The benchmarks require two CPUs: one for the broker and one for the app.")
    broker_cpu, app_cpu = cpus[0], cpus[-1]
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    run_directory = tempfile.TemporaryDirectory(prefix="run-", dir=CACHE_DIRECTORY)
    directory = Path(stack.enter_context(run_directory))
    if not bootstrap_servers:
        cluster = KafkaCluster(directory, 1, BROKER_SETTINGS, broker_cpu, benchmark=True)
        bootstrap_servers = stack.enter_context(cluster).bootstrap_servers
    with pin_thread(broker_cpu):  # the client's threads poll for progress
        return Environment(Broker(bootstrap_servers), directory, app_cpu, broker_cpu)


def install_systems(systems: list[System]) -> dict[str, str]:
    """Return a description of the hardware and of the installed versions."""
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return {
        "Hardware": f"{processor[1] if processor else platform.machine()}, "
        f"{os.cpu_count()} cores, {memory_gib:.0f} GiB, {platform.system()}",
        "Python": platform.python_version(),
    } | {system.label: system.install().version for system in systems}
