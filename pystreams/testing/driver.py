"""`TopologyTestDriver`: the production runtime on in-memory topics."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Self

from pystreams.durations import to_millis
from pystreams.errors import StreamsError
from pystreams.operators.processor import validate_headers
from pystreams.record import Headers, Record
from pystreams.runtime.intervals import read_system_clock
from pystreams.runtime.local_runtime import LocalRuntime, Write
from pystreams.serdes import Serde
from pystreams.topology.topology import Topology


class TopologyTestDriver:
    """Runs a topology on in-memory topics, on the calling thread. Use it in a `with` block.

    Its wall clock starts at the current time, and moves only by `advance_wall_clock`.

    Args:
        topology: The topology to run.
        partitions: The partition count of every topic, or counts by topic, where other topics have
            one. A count that a source declares replaces the default.
        **config: The settings of `KafkaStreams`. Stores are in memory, unless `state_dir` is given.

    Raises:
        ConfigError: If a setting is invalid.
        TopologyError: If the topology cannot run.

    Examples:
        >>> builder.stream("in").map_values(str.upper).to("out")
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("in").pipe("a", "tea")
        ...     print([(record.key, record.value) for record in driver.output("out").read()])
        [('a', 'TEA')]
    """

    __test__ = False

    def __init__(
        self, topology: Topology, *, partitions: int | Mapping[str, int] = 1, **config: Any
    ) -> None:
        self._now = read_system_clock()
        self._app = LocalRuntime(topology, partitions, lambda: self._now, **config)
        self._read_up_to: dict[str, dict[int, int]] = {}
        self._backlogs = 0
        self._is_closed = False
        self._run()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def wall_clock(self) -> int:
        """The driver's current time, in epoch milliseconds."""
        return self._now

    def input(
        self, topic: str, *, key_serde: Serde | None = None, value_serde: Serde | None = None
    ) -> InputTopic:
        """Return a writer for a source topic.

        Args:
            topic: The topic's name.
            key_serde: By default, the one that the topology reads the topic with.
            value_serde: Likewise. Pass `serdes.Bytes()` to write a malformed record.

        Raises:
            TopologyError: If the topology does not read the topic.
        """
        return InputTopic(self, self._app.create_writer(topic, key_serde, value_serde))

    def output(
        self, topic: str, *, key_serde: Serde | None = None, value_serde: Serde | None = None
    ) -> OutputTopic:
        """Return a reader for a topic. All readers of a topic share one position.

        Args:
            topic: The topic's name.
            key_serde: By default, the one that the topology writes the topic with, or `Bytes()` for
                dead letters.
            value_serde: Likewise.

        Raises:
            TopologyError: If the topology neither writes nor reads the topic.
        """
        self._app.get_output_serdes(topic)  # raises for an unknown topic
        offsets = self._read_up_to.setdefault(topic, {})
        return OutputTopic(self._app, topic, offsets, key_serde, value_serde)

    def store(self, name: str) -> Any:
        """Return a read-only view of a store, across all its partitions.

        Args:
            name: The store's name.

        Raises:
            TopologyError: If no queryable store has that name.
        """
        return self._app.store(name)

    def metrics(self) -> dict[str, dict[str, int]]:
        """Return each counter's totals, by label."""
        return self._app.metrics.get_totals()

    @contextmanager
    def backlog(self) -> Iterator[None]:
        """Return a context manager. Records that are piped inside it are processed when it exits,
        with the tasks taking turns as on Kafka.
        """
        self._backlogs += 1
        try:
            yield
        finally:
            self._backlogs -= 1
        self._run()

    def advance_wall_clock(self, by: timedelta) -> None:
        """Advance the wall clock, and process whatever becomes due.

        Args:
            by: The duration to add, which must not be negative.
        """
        self._now += to_millis(by, "by")
        self._run()

    def restart(self) -> None:
        """Crash, lose the local state, and restore it from the changelogs."""
        self._app.crash()
        self._run()

    def close(self) -> None:
        """Stop cleanly. Output can still be read."""
        if not self._is_closed:
            self._is_closed = True
            self._app.finish()

    def _run(self) -> None:
        if self._is_closed:
            raise StreamsError("the test driver is closed")
        self._app.drain(process=not self._backlogs)


class InputTopic:
    """Writes to a source topic. `TopologyTestDriver.input` returns it."""

    def __init__(self, driver: TopologyTestDriver, write: Write) -> None:
        self._driver = driver
        self._write = write

    def pipe(
        self,
        key: Any,
        value: Any,
        *,
        timestamp: int | None = None,
        headers: Headers | None = None,
        partition: int | None = None,
    ) -> None:
        """Write a record. Outside a backlog, also process and commit it.

        Args:
            key: The key, or None.
            value: The value, or None.
            timestamp: Epoch milliseconds; by default the driver's wall clock.
            headers: `(str, bytes or None)` pairs.
            partition: By default the source's partitioner chooses, and null keys go round-robin.

        Raises:
            ProcessingError: If the record fails under `on_error="fail"`. The app stays before that
                record, as on Kafka, so each later call raises again.
            ConfigError: If the topic has no such partition.
            StreamsError: If the driver is closed.
        """
        driver = self._driver
        if timestamp is None:
            timestamp = driver.wall_clock
        elif type(timestamp) is not int:
            raise TypeError(f"a timestamp is an int of epoch milliseconds, not {timestamp!r}")
        self._write(key, value, timestamp, validate_headers(headers) if headers else [], partition)
        if not driver._backlogs:
            driver._run()


class OutputTopic:
    """Reads a topic. `TopologyTestDriver.output` returns it."""

    def __init__(
        self,
        app: LocalRuntime,
        topic: str,
        offsets: dict[int, int],
        keys: Serde | None,
        values: Serde | None,
    ) -> None:
        self._app, self._topic, self._offsets = app, topic, offsets
        self._keys, self._values = keys, values

    def read(self) -> list[Record[Any, Any]]:
        """Return the records since the last read of this topic, in the order written."""
        # The sink of a dynamically chosen topic is known only after it has written a record.
        keys, values = self._app.get_output_serdes(self._topic)
        return self._app.read(
            self._topic, self._offsets, self._keys or keys, self._values or values
        )
