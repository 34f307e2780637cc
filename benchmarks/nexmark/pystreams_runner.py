"""Runs a trial on pystreams."""

import json
import re
import sys
import time
from typing import Any

from benchmarks.harness.process import (
    AppProcess,
    pin_thread,
    read_cpu_seconds,
    read_peak_memory_mib,
)
from benchmarks.harness.progress import POLL_INTERVAL_SECONDS, STALL_TIMEOUT_SECONDS
from benchmarks.nexmark.catalog import Query
from benchmarks.nexmark.trial import Trial
from benchmarks.nexmark.validation import KeyDecoder
from pystreams import Topology, Windowed
from pystreams.topology.plan import Plan

# The transaction markers of a commit reach the offsets topic and the output at different times.
_MARKER_WAIT_SECONDS = 0.3


def run_trial(trial: Trial, launcher: tuple[str, ...] = ()) -> dict[str, Any]:
    from benchmarks.nexmark.app import SUPPRESS_INTERVAL, build_topology

    job = {
        "query": trial.query.name,
        "settings": trial.settings,
        "topics": {role: dataset.topic for role, dataset in trial.inputs.items()},
        "output_topic": trial.output_topic,
        "archive_directory": str(trial.archive_directory),
        "application_id": trial.application_id,
        "bootstrap_servers": trial.broker.bootstrap_servers,
        "state_dir": str(trial.directory / "state"),
    }
    decode_key = create_key_decoder(trial.query, build_topology(job))
    command = [*launcher, sys.executable, "-m", "benchmarks.nexmark.app", json.dumps(job)]
    with pin_thread(trial.environment.app_cpu):
        app = AppProcess(command, trial.directory / "app.log")
    try:
        with pin_thread(trial.environment.broker_cpu):
            match = app.wait_for_log(r"^running (\S+) (\S+)$")
            end_time = _wait_until_drained(trial, app)
            cpu_seconds, peak_mib = read_cpu_seconds(app.pid), read_peak_memory_mib(app.pid)
        if trial.query.writes_files:  # open files are completed by a clean stop
            app.stop()
            match_at_end = app.wait_for_log(r"^stopped (\S+) (\S+)$")
            end_time, cpu_seconds = map(float, match_at_end.groups())
            counts = trial.validate_output(decode_key)
        else:
            is_suppressed = trial.settings == "suppress"
            time.sleep(_MARKER_WAIT_SECONDS + is_suppressed * 1.5 * SUPPRESS_INTERVAL.seconds)
            counts = trial.wait_for_valid_output(decode_key, app.require_alive)
    finally:
        app.kill()
    seconds = end_time - float(match[1])
    return counts | {
        "rate": trial.record_count / seconds,
        "app_seconds": seconds,
        "cpu_seconds": cpu_seconds - float(match[2]),
        "peak_mib": peak_mib,
    }


def create_key_decoder(query: Query, topology: Topology) -> KeyDecoder:
    def decode_key(data: bytes) -> dict[str, Any]:
        key = sinks[0].key_serde.deserialize(data, "", is_key=True)
        if isinstance(key, Windowed):
            key = [key.key, key.start][-len(query.key_columns) :]
        return dict(zip(query.key_columns, key if isinstance(key, list) else [key], strict=False))

    sinks = [sink for sink in Plan(topology.graph).sinks.values() if not sink.internal]
    return decode_key


def _wait_until_drained(trial: Trial, app: AppProcess) -> float:
    """Return the time at which all input and repartition records had been committed."""
    broker = trial.broker
    pattern = re.compile(f"{trial.application_id}-.*-repartition")
    repartitions = list(filter(pattern.fullmatch, broker.list_topics()))
    last_offsets, changed_at = None, time.monotonic()
    while True:
        offsets = broker.get_committed_offsets(trial.application_id)
        if offsets != last_offsets:
            last_offsets, changed_at = offsets, time.monotonic()
        if all(
            offsets.get(each.topic) == each.end_offsets for each in trial.streams.values()
        ) and all(
            sum(offsets.get(topic, [])) >= sum(broker.get_end_offsets(topic))
            for topic in repartitions
        ):
            return changed_at
        if time.monotonic() - changed_at > STALL_TIMEOUT_SECONDS:
            raise app.create_error(f"no progress for {STALL_TIMEOUT_SECONDS} s at {offsets}")
        app.require_alive()
        time.sleep(POLL_INTERVAL_SECONDS)
