"""One query on one system: its inputs and its output."""

import shutil
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic, sleep
from typing import Self

from benchmarks.harness.datasets import DataSet
from benchmarks.harness.trial import Environment
from benchmarks.harness.validation import InvalidOutputError
from benchmarks.nexmark.catalog import Query
from benchmarks.nexmark.generator import Events
from benchmarks.nexmark.validation import KeyDecoder, validate_files, validate_records

# For results that the wall clock releases: a window of 10 s, and then a commit.
DELAYED_RESULT_TIMEOUT_SECONDS = 45
RESULT_TIMEOUT_SECONDS = 8


@dataclass
class Trial:
    environment: Environment
    query: Query
    events: Events
    settings: str
    application_id: str = field(default_factory=lambda: f"bench-nexmark-{uuid.uuid4().hex[:8]}")

    def __post_init__(self) -> None:
        self.broker = self.environment.broker
        self.output_topic = f"{self.application_id}-out"
        self.directory = self.environment.directory / self.application_id
        self.archive_directory = self.directory / "archive"
        self.inputs: dict[str, DataSet] = {r: self.events.datasets[r] for r in self.query.roles}
        self.streams = {role: each for role, each in self.inputs.items() if role != "side_input"}
        self.record_count = sum(dataset.record_count for dataset in self.streams.values())

    def __enter__(self) -> Self:
        for dataset in self.inputs.values():
            self.broker.load_dataset(dataset)
        self.broker.create_topic(self.output_topic)
        self.directory.mkdir()
        return self

    def __exit__(self, *_: object) -> None:
        self.broker.delete_application_topics(self.application_id)
        shutil.rmtree(self.directory, ignore_errors=True)

    def validate_output(self, decode_key: KeyDecoder) -> dict[str, int]:
        """Return the numbers of output records and of final rows, or raise InvalidOutputError."""
        if self.query.writes_files:
            row_count = validate_files(self.query, self.events, self.archive_directory)
            return {"output_count": row_count, "row_count": row_count}
        output = self.broker.read_topic(self.output_topic)
        return {
            "output_count": sum(len(keys) for keys, _ in output),
            "row_count": validate_records(self.query, self.events, output, decode_key),
        }

    def wait_for_valid_output(
        self, decode_key: KeyDecoder, require_alive: Callable[[], None]
    ) -> dict[str, int]:
        """As `validate_output`, repeated whenever a running app has committed more output."""
        is_delayed = self.query.uses_processing_time or self.settings == "suppress"
        timeout_seconds = DELAYED_RESULT_TIMEOUT_SECONDS if is_delayed else RESULT_TIMEOUT_SECONDS
        deadline, validated_offsets = monotonic() + timeout_seconds, None
        while True:
            require_alive()
            is_overdue = monotonic() > deadline
            offsets = self.broker.get_last_stable_offsets(self.output_topic)
            if offsets != validated_offsets or is_overdue:
                try:
                    return self.validate_output(decode_key)
                except InvalidOutputError:
                    if is_overdue:
                        raise
                validated_offsets = offsets
            sleep(0.2)
