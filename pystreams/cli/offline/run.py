"""A run on files: read a batch, process it, write its output, and discard it."""

import logging
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from time import monotonic
from typing import Any

from pystreams.cli.exits import CommandError, Exit
from pystreams.cli.files.encoders.base import PreEncoded
from pystreams.cli.files.input_file import InputFile
from pystreams.cli.files.options import FileOptions, split_topic
from pystreams.cli.files.reader import FileRecord, RecordReader
from pystreams.cli.offline.file_runtime import FileRuntime
from pystreams.cli.offline.input_topic import InputEntry, InputTopic, read_in_stages
from pystreams.cli.offline.outputs import OutputWriter
from pystreams.cli.offline.partitioning import assign_partitions
from pystreams.cli.progress import ProgressDisplay
from pystreams.config import Config
from pystreams.errors import ProcessingError
from pystreams.runtime.intervals import read_system_clock
from pystreams.topology.plan import Plan
from pystreams.topology.topology import Topology

log = logging.getLogger("pystreams")

_BATCH_RECORDS, _BATCH_BYTES = 2000, 1 << 20
_PROGRESS_DELAY_SECONDS = 0.3


def run_on_files(
    topology: Topology,
    settings: dict[str, Any],
    input_arguments: Sequence[str],
    output_arguments: Sequence[str],
    options: FileOptions,
    *,
    keeps_open: bool,
) -> None:
    if "pystreams.serdes.registry.client" in sys.modules:  # otherwise there is no registry
        from pystreams.cli.offline.registry import make_registries_read_only

        make_registries_read_only(topology.graph)
    start_time = read_system_clock()
    with ExitStack() as stack:
        # A separate directory, so that the state of the app's runs on Kafka is not touched.
        if parent := settings["state_dir"] and Path(settings["state_dir"]).expanduser():
            parent.mkdir(parents=True, exist_ok=True)
        directory = stack.enter_context(tempfile.TemporaryDirectory("", "pystreams-", parent))
        plan = Plan(topology.graph)
        inputs = _open_inputs(plan, input_arguments, options, stack, settings)
        for each in inputs:
            if any(reader.has_partitions for reader in each.readers):
                stack.callback(each.load_spool(directory, start_time).close)
        settings = settings | {"state_dir": directory, "workers": 1}
        settings |= {"start_from": "earliest", "offset_reset": None}
        runtime = FileRuntime(topology, assign_partitions(plan, inputs), **settings)
        stack.callback(runtime.stop)
        _warn_about_inputs(runtime, inputs)
        input_files = [reader.input_file for each in inputs for reader in each.readers]
        outputs = OutputWriter(runtime, output_arguments, input_files, stack)
        run = _FileRun(runtime, inputs, outputs, start_time)
        with run.display:
            run.process_all(keeps_open=keeps_open)
        run.log_summary()


class _TopicWriter:
    """Appends one input's records to its in-memory topic, with line numbers as offsets."""

    def __init__(self, runtime: FileRuntime, topic: InputTopic) -> None:
        self._topic = topic
        serdes = PreEncoded(topic.source.key_serde), PreEncoded(topic.source.value_serde)
        self._write = runtime.create_writer(topic.name, *serdes)
        self.logs = runtime.get_logs(topic.name)
        self.last_line_number = 0
        # For the records of this batch whose line number was below the end offset.
        self.line_number_by_offset: dict[int, int] = {}
        self._end_offset = 0

    def append(self, record: FileRecord) -> None:
        offset = self.last_line_number = record.line_number
        partition = record.partition if self._topic.keeps_partitions else None
        if partition is None:  # the writer chooses it, so every log must be at the offset
            if offset < self._end_offset:
                offset = self._end_offset
                self.line_number_by_offset[offset] = record.line_number
            self._end_offset = offset + 1
        for partition_log in self.logs if partition is None else [self.logs[partition]]:
            if partition_log.end < offset:
                partition_log.end = offset
        self._write(record.key, record.value, record.timestamp or 0, record.headers, partition)


class _FileRun:
    def __init__(
        self, runtime: FileRuntime, inputs: list[InputTopic], outputs: OutputWriter, start_time: int
    ) -> None:
        self._runtime, self._inputs, self._outputs = runtime, inputs, outputs
        self._writers = {each: _TopicWriter(runtime, each) for each in inputs}
        self._readers = [reader for each in inputs for reader in each.readers]
        self._start_time, self._started_at = start_time, monotonic()
        self._is_processing = False
        self.display = ProgressDisplay(bars=True)

    def process_all(self, *, keeps_open: bool) -> None:
        runtime = self._runtime
        try:
            for stage in read_in_stages(self._inputs, self._start_time, self._process):
                self._process_stage(stage)
        except CommandError, KeyboardInterrupt:
            if not self._is_processing:  # write the results of the lines before the invalid one
                self._process(runtime.drain, runtime.finish)
            raise
        self._process(*[] if keeps_open else [runtime.end_input], runtime.finish)

    def log_summary(self) -> None:
        totals = self._runtime.metrics.get_totals()
        parts = [f"read {sum(reader.record_count for reader in self._readers):,} records"]
        parts += [f"wrote {count:,} to {topic}" for topic, count in self._outputs.counts.items()]
        parts += [
            f"{count:,} {kind}"
            for kind in ("late", "rejected")
            if (count := sum(totals[f"{kind}_records"].values()))
        ]
        log.info("%s (%.1f s)", ", ".join(parts), (read_system_clock() - self._start_time) / 1000)

    def _process_stage(self, entries: Iterator[InputEntry]) -> None:
        record_count = byte_count = 0
        for _, _, topic, record in entries:
            self._writers[topic].append(record)
            record_count += 1
            byte_count += len(record.value or b"") + len(record.key or b"")
            if record_count == _BATCH_RECORDS or byte_count > _BATCH_BYTES:
                self._process()
                record_count = byte_count = 0
        self._process()

    def _process(self, *steps: Callable[[], None]) -> None:
        """Run `steps`, by default a drain, and write the output."""
        runtime, writers = self._runtime, self._writers.values()
        input_end_offsets = {each.partition: each.end for w in writers for each in w.logs}
        self._is_processing = True
        try:
            for step in steps or [runtime.drain]:
                step()
        except ProcessingError as error:
            self._outputs.write(runtime.take_output(input_end_offsets), self._start_time)
            raise CommandError(Exit.DATA, f"{self._locate_error(error)}: {error}") from error
        self._outputs.write(runtime.take_output(input_end_offsets), self._start_time)
        for writer in writers:
            writer.line_number_by_offset.clear()
        self._is_processing = False
        if monotonic() - self._started_at > _PROGRESS_DELAY_SECONDS:
            self.display.show(map(RecordReader.get_progress, self._readers))

    def _locate_error(self, error: ProcessingError) -> str:
        for topic, writer in self._writers.items():
            if topic.name == error.topic and error.offset and not topic.is_also_output:
                line_number = writer.line_number_by_offset.get(error.offset, error.offset)
                if location := topic.format_location(line_number):
                    return location
        # The record has passed through another topic.
        reached = (topic.format_location(w.last_line_number) for topic, w in self._writers.items())
        return "at or before " + " and ".join(filter(None, reached))


def _open_inputs(
    plan: Plan,
    arguments: Sequence[str],
    options: FileOptions,
    stack: ExitStack,
    settings: dict[str, Any],
) -> list[InputTopic]:
    paths = _group_paths_by_topic(plan, arguments)
    max_timestamp_ahead = settings.get("max_timestamp_ahead", Config.max_timestamp_ahead)
    inputs = []
    for topic, topic_paths in paths.items():
        source = next(s for s in plan.sources.values() if not s.internal and s.reads(topic))
        read_options = options.resolve(topic, paths)
        readers = [
            RecordReader(
                stack.enter_context(InputFile(path, read_options.encoding)),
                topic,
                source.key_serde,
                source.value_serde,
                read_options,
                passes_invalid_json=settings.get("on_error", "fail") != "fail",
            )
            for path in topic_paths
        ]
        inputs.append(InputTopic(plan, topic, readers, max_timestamp_ahead))
        inputs[-1].check_keys()
    return inputs


def _group_paths_by_topic(plan: Plan, arguments: Sequence[str]) -> dict[str, list[str]]:
    sources = [source for source in plan.sources.values() if not source.internal]
    labels = ", ".join(source.label for source in sources)
    only_topics = sources[0].topics if len(sources) == 1 else None
    paths: dict[str, list[str]] = {}
    for topic, path in map(split_topic, arguments):
        if topic is None and not (isinstance(only_topics, tuple) and len(only_topics) == 1):
            raise CommandError(Exit.USAGE, f"write --input TOPIC={path}: the app reads {labels}")
        paths.setdefault(topic or labels, []).append(path)
    if sum(topic_paths.count("-") for topic_paths in paths.values()) > 1:
        raise CommandError(Exit.USAGE, "only one --input can be standard input")
    for topic in paths:
        if not any(source.reads(topic) for source in sources):
            raise CommandError(Exit.USAGE, f"the app does not read {topic!r}, only {labels}")
    for source in sources:
        if not (isinstance(source.topics, tuple) or any(map(source.reads, paths))):
            raise CommandError(Exit.USAGE, f"give an --input that matches {source.label!r}")
    return paths


def _warn_about_inputs(runtime: FileRuntime, inputs: list[InputTopic]) -> None:
    written_topics = [*(each.name for each in inputs), *runtime.output_topics]
    for source in runtime.plan.sources.values():
        if not (source.internal or any(map(source.reads, written_topics))):
            log.warning("there is no --input for %s, so it is empty", source.label)
    has_timestamps = any(each.has_timestamps for each in inputs)
    if not has_timestamps and any(node.operator.clock for node in runtime.plan.order):
        log.warning("the input has no times, so windows see it all at once: try --timestamp-field")
