"""Runs trials on Flink SQL, in one JVM."""

import json
import re
import time
from collections.abc import Iterator
from typing import Any

import msgspec

from benchmarks.harness.process import AppProcess, TrialError, pin_thread, read_cpu_seconds
from benchmarks.harness.rates import Sample, compute_peer_rate
from benchmarks.harness.systems import SYSTEMS
from benchmarks.harness.trial import Environment
from benchmarks.nexmark.trial import Trial

_CONFIG = {
    "rest.bind-address": "127.0.0.1",
    "jobmanager.bind-host": "127.0.0.1",
    "taskmanager.bind-host": "127.0.0.1",
    "web.submit.enable": "false",
    "parallelism.default": "1",
    "restart-strategy.type": "none",
    "table.local-time-zone": "UTC",
    "pipeline.object-reuse": "true",
    "execution.checkpointing.interval": "5 s",
    "execution.checkpointing.incremental": "true",
    "taskmanager.memory.managed.size": "1 gb",
    "state.backend.rocksdb.timer-service.factory": "HEAP",
    "state.backend.rocksdb.use-bloom-filter": "true",
    # With one subtask, updates cannot arrive out of order.
    "table.exec.sink.upsert-materialize": "NONE",
    "table.exec.sink.require-on-conflict": "false",
}
_MINI_BATCH_CONFIG = {
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "1 s",
    "table.exec.mini-batch.size": "20000",
    "table.exec.deduplicate.mini-batch.compact-changes-enabled": "true",
}
# Mini-batches do not merge the updates of Top-N, so the sink does.
_TOP_N_QUERIES = ("q9", "q19")
_STATE_BACKENDS = {"heap": "hashmap", "rocksdb": "rocksdb"}
_TIME_COLUMNS = {
    "processing_time": "processing_time AS PROCTIME()",
    "event_time": "event_time TIMESTAMP_LTZ(3) METADATA FROM 'timestamp', "
    "WATERMARK FOR event_time AS event_time - INTERVAL '0.001' SECOND",
}
_POLL_INTERVAL_SECONDS = 0.2
_JOB_TIMEOUT_SECONDS = 600


class JobFailedError(TrialError):
    """The JVM is ready for the next job."""


class FlinkRunner:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._app: AppProcess | None = None

    @property
    def is_running(self) -> bool:
        return self._app is not None

    def run_trial(self, trial: Trial) -> dict[str, Any]:
        app = self._app = self._app or self._start_jvm()
        try:
            with pin_thread(self._environment.broker_cpu):
                cpu_seconds = self._read_cpu_seconds()
                app.write_line(json.dumps(_build_job(trial)))
                samples = _track_progress(trial, app)
                cpu_seconds = self._read_cpu_seconds() - cpu_seconds
            if trial.query.uses_processing_time:
                counts = trial.wait_for_valid_output(msgspec.json.decode, app.require_alive)
                app.write_line("cancel")
                _wait_for_job(trial, app)
        except JobFailedError:
            raise
        except BaseException:
            self.close()
            raise
        if not trial.query.uses_processing_time:
            counts = trial.wait_for_valid_output(msgspec.json.decode, app.require_alive)
        return counts | {
            "rate": compute_peer_rate(samples),
            "app_seconds": samples[-1][0] - samples[0][0],
            "cpu_seconds": cpu_seconds,
        }

    def close(self) -> None:
        if self._app:
            self._app.kill()
        self._app = None

    def _read_cpu_seconds(self) -> float:
        return read_cpu_seconds(self._app.pid) - self._app.read_compiler_cpu_seconds()

    def _start_jvm(self) -> AppProcess:
        environment = self._environment
        java, *options, _ = SYSTEMS["flink"].install().command
        options += [f"-Djava.io.tmpdir={environment.directory}", "-Xms4g", "-Xmx4g"]
        with pin_thread(environment.app_cpu):
            command = [java, *options, "NexmarkApp"]
            app = AppProcess(command, environment.directory / "flink.log", has_input=True)
        if environment.broker_cpu is not None:
            app.move_compiler_threads(environment.broker_cpu)
        return app


def _track_progress(trial: Trial, app: AppProcess) -> list[Sample]:
    """Return the counts of records that the sources have read, from the first to the last."""
    if not trial.query.uses_processing_time:
        _wait_for_job(trial, app)
    deadline = time.monotonic() + _JOB_TIMEOUT_SECONDS
    while True:
        log = app.read_log()
        if f"finished {trial.application_id} failed" in log:
            _wait_for_job(trial, app)
        samples = list(_parse_samples(trial, log))
        if samples and samples[-1][1] == trial.record_count:
            return samples
        if not trial.query.uses_processing_time and len(samples) > 1:
            return samples  # the job ended between two samples
        if time.monotonic() > deadline:
            raise app.create_error(f"the job read {samples[-1:]} of {trial.record_count} records")
        app.require_alive()
        time.sleep(_POLL_INTERVAL_SECONDS)


def _wait_for_job(trial: Trial, app: AppProcess) -> None:
    pattern = f"^finished {trial.application_id} (.*)\n"
    outcome = app.wait_for_log(pattern, app.elapsed_seconds + _JOB_TIMEOUT_SECONDS)[1]
    if outcome != "succeeded":
        raise JobFailedError(f"the job {outcome}")


def _parse_samples(trial: Trial, log: str) -> Iterator[Sample]:
    counts: dict[str, float] = {}
    pattern = rf"^progress {trial.application_id} (\d+) (.*\}})$"
    previous_seconds = None
    for nanoseconds, text in re.findall(pattern, log, re.MULTILINE):
        # A consumer is closed once it has read its whole topic.
        counts = {role: trial.streams[role].record_count for role in counts}
        counts |= {client.split("-")[0]: n for client, n in json.loads(text).items() if n}
        count, seconds = sum(counts.values()), int(nanoseconds) / 1e9
        if not count:
            previous_seconds = seconds
            continue
        if previous_seconds is not None:
            yield previous_seconds, 0
            previous_seconds = None
        yield seconds, count
        if count >= trial.record_count:
            return


def _build_job(trial: Trial) -> dict[str, Any]:
    query, statement = trial.query, trial.query.find_sql("flink")
    side_input_file = trial.directory / "side-input.json"
    if side_input := trial.inputs.get("side_input"):
        side_input_file.write_text(json.dumps(side_input.table["value"].to_pylist()))
    config = _CONFIG | (_MINI_BATCH_CONFIG if query.uses_mini_batches else {})
    config["state.backend.type"] = _STATE_BACKENDS[trial.settings]
    config["execution.checkpointing.dir"] = (trial.directory / "checkpoints").as_uri()
    return {
        "id": trial.application_id,
        # The end of bounded input does not close processing-time windows.
        "isBounded": not query.uses_processing_time,
        "config": config,
        "sources": [_build_source(trial, role, statement) for role in trial.streams],
        "query": statement,
        "sinkOptions": _build_sink_options(trial),
        "keyColumns": query.key_columns if query.uses_mini_batches else [],
        "partitionColumns": ["dt", "hm"] if query.writes_files else [],
        "sideInputFile": str(side_input_file),
    }


def _build_source(trial: Trial, role: str, statement: str) -> str:
    """Only the columns that `statement` names are declared, so the JSON parser skips the rest."""
    dataset, words = trial.inputs[role], set(re.findall(r"\w+", statement))
    columns = [
        f"`{field.name}` {'BIGINT' if field.type == 'int64' else 'STRING'}"
        for field in dataset.table["value"].type
        if field.name in words
    ]
    columns += [definition for name, definition in _TIME_COLUMNS.items() if name in words]
    options = {
        "connector": "kafka",
        "format": "json",
        "topic": dataset.topic,
        "scan.startup.mode": "earliest-offset",
        "scan.bounded.mode": "unbounded" if trial.query.uses_processing_time else "latest-offset",
        "properties.bootstrap.servers": trial.broker.bootstrap_servers,
        "properties.group.id": trial.application_id,
        "properties.client.id.prefix": f"{trial.application_id}-{role}",
        "properties.isolation.level": "read_committed",
    }
    option_list = ", ".join(f"'{name}' = '{value}'" for name, value in options.items())
    return f"CREATE TABLE {role} ({', '.join(columns)}) WITH ({option_list})"


def _build_sink_options(trial: Trial) -> dict[str, str]:
    query = trial.query
    if query.writes_files:
        return {
            "connector": "filesystem",
            "format": "csv",
            "path": trial.archive_directory.as_uri(),
        }
    options = {
        "connector": "upsert-kafka" if query.uses_mini_batches else "kafka",
        "topic": trial.output_topic,
        "value.format": "json",
        "sink.delivery-guarantee": "exactly-once",
        "sink.transactional-id-prefix": trial.application_id,
        "properties.bootstrap.servers": trial.broker.bootstrap_servers,
        "properties.transaction.timeout.ms": "600000",
        "properties.linger.ms": "100",
        "properties.batch.size": "262144",
    }
    if query.key_columns:
        options |= {"key.format": "json", "value.fields-include": "EXCEPT_KEY"}
    if query.name in _TOP_N_QUERIES:
        options |= {"sink.buffer-flush.max-rows": "20000", "sink.buffer-flush.interval": "1 s"}
    if query.key_columns and not query.uses_mini_batches:
        options["key.fields"] = ";".join(query.key_columns)
    return options
