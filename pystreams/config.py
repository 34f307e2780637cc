"""An app's settings. docs/configuration.md explains each."""

import difflib
import inspect
import re
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, TypedDict

from pystreams.client_properties import ClientProperties, expand_client_properties
from pystreams.durations import MILLISECOND, is_instant
from pystreams.error_context import ErrorContext
from pystreams.errors import ConfigError
from pystreams.functions import FunctionError, validate_callable
from pystreams.names import NAME_RULE, is_legal
from pystreams.security import Security

Guarantee = Literal["exactly_once", "at_least_once"]
Compression = Literal["gzip", "snappy", "lz4", "zstd"]
End = Literal["earliest", "latest"]
StartFrom = End | datetime
StopAt = Literal["end"] | datetime | None
START_FROM_RULE = "'earliest', 'latest' or a datetime with a time zone, from 1970 on"

DEFAULT_MAX_BATCH_BYTES = 128 << 20  # decompressed; producers' default batches are below 1 MiB


@dataclass(frozen=True)
class DeadLetter:
    """An `on_error` policy: write each rejected record to a topic, in the transaction that skips
    it.

    Args:
        topic: The dead-letter topic, which must exist.

    Raises:
        ConfigError: If `topic` is not a valid name.

    Examples:
        >>> builder.stream("in").map_values(lambda value: 1 / value).to("out")
        >>> with TopologyTestDriver(builder.build(), on_error=DeadLetter("rejects")) as driver:
        ...     driver.input("in").pipe("a", 0)
        ...     (letter,) = driver.output("rejects").read()
        >>> letter.value, dict(letter.headers)["__streams.errors.message"]
        (b'0', b'division by zero')
    """

    topic: str

    def __post_init__(self) -> None:
        if not is_legal(self.topic):
            raise ConfigError(f"{self.topic!r} cannot name a dead-letter topic: {NAME_RULE}")


ErrorPolicy = Literal["fail", "skip"] | DeadLetter
OnError = ErrorPolicy | Callable[[ErrorContext], ErrorPolicy]
ERROR_POLICY_RULE = "'fail', 'skip' or DeadLetter(topic)"


def is_error_policy(policy: object) -> bool:
    return isinstance(policy, DeadLetter) or policy in ("fail", "skip")


type LifespanFactory = Callable[
    [], AbstractContextManager[object] | AbstractAsyncContextManager[object]
]


class Settings(TypedDict, total=False):
    """The optional fields of `Config`, as keyword arguments."""

    state_dir: str | Path | None
    processing_guarantee: Guarantee
    commit_interval: timedelta
    num_standby_replicas: int
    compression: Compression | None
    on_error: OnError
    max_rejected_share: float
    allow_stray_keys: bool
    max_timestamp_ahead: timedelta
    idle_timeout: timedelta | None
    start_from: StartFrom
    stop_at: StopAt
    close_windows: bool
    offset_reset: End | None
    workers: int
    instance_id: str | None
    security: Security | None
    client_properties: ClientProperties
    client_id: str | None
    client_rack: str | None
    replication_factor: int
    session_timeout: timedelta
    transaction_timeout: timedelta
    outage_timeout: timedelta
    shutdown_timeout: timedelta
    state_cleanup_delay: timedelta
    cache_bytes: int
    max_batch_bytes: int
    advertised_url: str | None
    tracing: bool
    lifespan: LifespanFactory | None


@dataclass(frozen=True, kw_only=True)
class Config:
    """An app's settings: the keyword arguments of `KafkaStreams` and `TopologyTestDriver`.

    Args:
        application_id: Names the consumer group, the internal topics and the state directory.
        bootstrap_servers: `host:port` pairs, separated by commas.
        state_dir: Where stores are kept; by default under `$XDG_STATE_HOME/pystreams`.
        processing_guarantee: With `"at_least_once"`, a crash may repeat output.
        commit_interval: The longest time between commits while input is waiting.
        num_standby_replicas: The number of warm copies of each task's state on other workers.
        compression: The codec for everything that the app writes.
        on_error: `"fail"`, `"skip"`, a `DeadLetter`, or a function of an `ErrorContext` that
            returns one of these.
        max_rejected_share: The share of input that may be rejected before the app stops; 1 is no
            limit.
        allow_stray_keys: Keep running if a few keys are in different partitions of joined topics.
        max_timestamp_ahead: How far past the wall clock a record's timestamp may be.
        idle_timeout: After this long without input, clocks advance with the wall clock.
        start_from: Where a new app starts its streams. Tables are read whole.
        stop_at: `run()` returns once the input up to `"end"` or a `datetime` is processed.
        close_windows: At `stop_at`, close all windows permanently.
        offset_reset: Where to continue if unread input has left the log. With None, the app raises
            `OffsetError`.
        workers: The number of worker processes that `run()` supervises.
        instance_id: For static membership: a restart within `session_timeout` moves no task.
        security: TLS and SASL settings.
        replication_factor: Of internal topics; -1 is the broker's default.
        session_timeout: How long the group waits for a silent worker.
        transaction_timeout: How long a commit may take; at least one second.
        outage_timeout: How long an outage is retried before the app stops.
        shutdown_timeout: How long a stop may take to commit.
        state_cleanup_delay: How long the state of a task that has moved away is kept.
        cache_bytes: The size of each worker's cache of store entries.
        max_batch_bytes: The maximum size to which a batch of input may decompress.
        advertised_url: Where other instances reach this one for queries.
        lifespan: Returns a context manager, plain or async, that each worker enters before it takes
            any task and exits after its last commit.
        client_properties: The path of a Kafka client's properties file, or a mapping, from which
            the connection settings are taken.
        client_id: Names the app in brokers' logs, metrics and quotas; by default `application_id`.
        client_rack: This instance's rack or availability zone.
        tracing: Create OpenTelemetry spans. It needs the `tracing` extra.

    Raises:
        ConfigError: If a setting is invalid.
    """

    application_id: str
    bootstrap_servers: str
    state_dir: str | Path | None = None
    processing_guarantee: Guarantee = "exactly_once"
    commit_interval: timedelta = timedelta(seconds=1)
    num_standby_replicas: int = 0
    compression: Compression | None = None
    on_error: OnError = "fail"
    max_rejected_share: float = 0.5
    allow_stray_keys: bool = False
    max_timestamp_ahead: timedelta = timedelta(hours=1)
    idle_timeout: timedelta | None = None
    start_from: StartFrom = "earliest"
    stop_at: StopAt = None
    close_windows: bool = False
    offset_reset: End | None = None
    workers: int = 1
    instance_id: str | None = None
    security: Security | None = None
    client_properties: ClientProperties = None  # `of` replaces it with the settings that it gives
    client_id: str | None = None
    client_rack: str | None = None
    replication_factor: int = -1
    session_timeout: timedelta = timedelta(seconds=10)
    transaction_timeout: timedelta = timedelta(seconds=10)
    outage_timeout: timedelta = timedelta(minutes=5)
    shutdown_timeout: timedelta = timedelta(seconds=30)
    state_cleanup_delay: timedelta = timedelta(minutes=10)
    cache_bytes: int = 64 << 20
    max_batch_bytes: int = DEFAULT_MAX_BATCH_BYTES
    advertised_url: str | None = None
    tracing: bool = False
    lifespan: LifespanFactory | None = None

    @staticmethod
    def of(**settings: Any) -> Config:
        known = [field.name for field in fields(Config)]
        for name in settings.keys() - known:
            closest = difflib.get_close_matches(name, known, 1)
            hint = f"did you mean {closest[0]!r}?" if closest else f"there are {', '.join(known)}"
            raise ConfigError(f"unknown setting {name!r}: {hint}")
        settings = expand_client_properties(settings)
        if settings.get("bootstrap_servers") is None:
            raise ConfigError("give bootstrap_servers, or client_properties with bootstrap.servers")
        return Config(**settings)

    def __post_init__(self) -> None:
        self._require("application_id", is_legal(self.application_id), f"a name: {NAME_RULE}")
        servers = self.bootstrap_servers
        self._require("bootstrap_servers", isinstance(servers, str) and servers, "'host:port,...'")
        instance = self.instance_id
        self._require("instance_id", instance is None or is_legal(instance), f"a name: {NAME_RULE}")
        for name in ("client_id", "client_rack"):
            text = getattr(self, name)
            is_text = text is None or (isinstance(text, str) and 0 < len(text) <= 255)
            self._require(name, is_text, "None or a string of 1 to 255 characters")
        self._require("state_dir", isinstance(self.state_dir, str | Path | None), "a path")
        if not isinstance(self.security, Security | None):  # its value may hold a secret
            raise ConfigError("security must be a pystreams.Security")
        if self.tracing is True and not find_spec("opentelemetry"):
            raise ConfigError("tracing=True needs OpenTelemetry: install the `tracing` extra")
        if self.advertised_url is not None and not _URL.fullmatch(str(self.advertised_url)):
            raise ConfigError(
                "advertised_url must be http(s)://host[:port][/path], with no secrets"
            )
        is_factory = self.lifespan is None or callable(self.lifespan)
        self._require("lifespan", is_factory, "a function that returns a context manager")
        for name, choices in _CHOICES.items():
            self._require(name, getattr(self, name) in choices, f"one of {choices}")
        self._validate_on_error()
        self._validate_time_range()
        share = self.max_rejected_share
        is_share = isinstance(share, int | float) and 0 <= share <= 1
        self._require("max_rejected_share", is_share, "from 0 to 1")
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            self._require(name, type(value) is int and low <= value <= high, f"{low} to {high}")
        self._require("replication_factor", self.replication_factor, "-1 (the broker's) or more")
        idle = self.idle_timeout
        is_timeout = idle is None or (isinstance(idle, timedelta) and idle >= MILLISECOND)
        self._require("idle_timeout", is_timeout, "None or a timedelta of at least 1 ms")
        for field in fields(self):
            if isinstance(field.default, timedelta):
                value = getattr(self, field.name)
                is_duration = isinstance(value, timedelta) and value >= timedelta(0)
                self._require(field.name, is_duration, "a timedelta, not negative")
        is_long_enough = self.transaction_timeout >= timedelta(seconds=1)
        self._require("transaction_timeout", is_long_enough, "at least one second")

    @property
    def dead_letter_topic(self) -> str | None:
        return self.on_error.topic if isinstance(self.on_error, DeadLetter) else None

    @property
    def may_dead_letter(self) -> bool:
        return self.on_error not in ("fail", "skip")

    @property
    def idle_timeout_ms(self) -> int | None:
        return None if self.idle_timeout is None else self.idle_timeout // MILLISECOND

    @property
    def exactly_once(self) -> bool:
        return self.processing_guarantee == "exactly_once"

    def _validate_on_error(self) -> None:
        on_error = self.on_error
        if callable(on_error) and not isinstance(on_error, type):
            if inspect.iscoroutinefunction(on_error):
                raise ConfigError("on_error must be a plain function, not a coroutine")
            try:
                validate_callable(on_error, "on_error", "context")
            except FunctionError as error:
                raise ConfigError(str(error)) from None
        else:
            expected = f"{ERROR_POLICY_RULE}, or a function that returns one"
            self._require("on_error", is_error_policy(on_error), expected)

    def _validate_time_range(self) -> None:
        start, stop = self.start_from, self.stop_at
        self._require("start_from", is_valid_start(start), START_FROM_RULE)
        is_stop = stop in (None, "end") or is_instant(stop)
        self._require(
            "stop_at", is_stop, "None, 'end' or a datetime with a time zone, from 1970 on"
        )
        if isinstance(start, datetime) and isinstance(stop, datetime):
            self._require("stop_at", start < stop, f"after start_from ({start})")
        self._require("close_windows", stop or not self.close_windows, "False without stop_at")

    def _require(self, name: str, holds: object, expected: str) -> None:
        if not holds:
            raise ConfigError(f"{name} must be {expected}, not {getattr(self, name)!r}")


def is_valid_start(start_from: object) -> bool:
    return start_from in ("earliest", "latest") or is_instant(start_from)


_URL = re.compile(r"https?://[^\s@?#/][^\s@?#]*")
_CHOICES = {
    "processing_guarantee": ("exactly_once", "at_least_once"),
    "compression": (None, "gzip", "snappy", "lz4", "zstd"),
    "close_windows": (False, True),
    "allow_stray_keys": (False, True),
    "tracing": (False, True),
    "offset_reset": (None, "earliest", "latest"),
}
_RANGES = {
    "num_standby_replicas": (0, 100),
    "workers": (1, 1024),
    "replication_factor": (-1, 100),
    "cache_bytes": (0, 1 << 50),
    "max_batch_bytes": (1, (1 << 31) - 1),
}
