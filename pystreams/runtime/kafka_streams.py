"""`KafkaStreams`: a topology running on Kafka."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from types import TracebackType
from typing import Any, Self, Unpack

from pystreams.client_properties import expand_client_properties
from pystreams.config import Config, Settings
from pystreams.errors import ConfigError, StreamsError, TopologyError, UnavailableError
from pystreams.runtime.intervals import read_system_clock
from pystreams.runtime.monitoring.status import Status
from pystreams.runtime.process.interpreter import limit_switch_interval, reduce_gc_frequency
from pystreams.runtime.process.monitor import WorkerMonitor
from pystreams.runtime.process.runner import WorkerRunner
from pystreams.runtime.process.shared_state import SharedWorkerState
from pystreams.runtime.process.signals import stop_on_signals
from pystreams.runtime.process.supervisor import WorkerSupervisor
from pystreams.runtime.queries.store_provider import QueryableStoreProvider
from pystreams.runtime.restoration.changelog_reader import RestoreProgress
from pystreams.runtime.snapshot import State, WorkerSnapshot
from pystreams.topology.plan import Plan
from pystreams.topology.topology import Topology

log = logging.getLogger(__name__)

# Past `shutdown_timeout`: time to leave the group and close the stores.
_CLOSE_TIMEOUT_SECONDS = 10
# Seconds for which a busy task keeps the GIL from another thread. A request waits for it after
# each of its system calls.
_IO_SWITCH_INTERVAL, _REQUEST_SWITCH_INTERVAL = 0.002, 0.00025

# Takes a worker index. The context manager listens until it exits, and yields its URL.
Server = Callable[[int], AbstractContextManager[str]]


class KafkaStreams:
    """One instance of an app. Instances with the same `application_id` share the work.

    Creating one does no I/O. It runs once, with `run()` or with `async with`. The latter processes
    on another thread and enters the block once the app is running. If the app then fails, the block
    is cancelled and the error is raised.

    Args:
        topology: The result of `StreamsBuilder.build()`, or a `Topology`.
        application_id: Names the consumer group, the internal topics and the state directory.
        bootstrap_servers: `host:port` pairs, separated by commas. Required unless
            `client_properties` has `bootstrap.servers`.
        **settings: The other parameters of [`Config`][pystreams.config.Config].

    Raises:
        ConfigError: If a setting is unknown or invalid.
        TopologyError: If the topology is empty or invalid.
    """

    def __init__(
        self,
        topology: Topology,
        *,
        application_id: str,
        bootstrap_servers: str | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        if not isinstance(topology, Topology):
            raise TopologyError(f"expected a Topology, as from builder.build(), not {topology!r}")
        self.topology = topology
        self.config = Config.of(
            application_id=application_id, bootstrap_servers=bootstrap_servers, **settings
        )
        self.plan = Plan(topology.graph)
        if not self.plan.sources:
            raise TopologyError("the topology is empty: read a topic with builder.stream(...)")
        self._runner = WorkerRunner(self.plan, self.config, self._enter_state)
        self.shared_state = SharedWorkerState(self.config.workers)
        self.monitor = WorkerMonitor(self.plan, self._runner, lambda: self.shared_state)
        self._supervisor: WorkerSupervisor | None = None
        self._server: Server | None = None
        self.worker_index = 0  # of this process, with `workers`
        self._state: State = "created"  # of this process's worker
        self._listeners: list[Callable[[State, State], object]] = []
        self._was_started = False

    @property
    def state(self) -> State:
        """One of created, rebalancing, restoring, running, stopping, stopped and failed. With
        several workers, it is the state of the one that is furthest from running.
        """
        return self.shared_state.state

    def add_state_listener(self, listener: Callable[[State, State], object]) -> None:
        """Register a function for changes of `state`.

        Args:
            listener: Called as `listener(old, new)` on the processing thread. Its exceptions are
                logged.
        """
        self._listeners.append(listener)

    def configure(self, **settings: Any) -> None:
        """Replace some settings, before the app runs.

        Args:
            **settings: Parameters of [`Config`][pystreams.config.Config].

        Raises:
            ConfigError: If a setting is unknown or invalid.
            StreamsError: If the app has already run.
        """
        if self._was_started:
            raise StreamsError("this KafkaStreams has already run: its settings are fixed")
        self.config = self._runner.config = Config.of(
            **vars(self.config) | expand_client_properties(settings)
        )
        self.shared_state = SharedWorkerState(self.config.workers)
        self.shared_state.paused = self._runner.paused

    def attach_server(self, server: Server) -> None:
        """For `pystreams.web.serve`: have each worker run this, and advertise its URL."""
        if self._was_started or self._server:
            raise StreamsError("call serve() once, before the app runs")
        self._server = server

    def run(self) -> None:
        """Process until SIGINT, SIGTERM, `stop()` or `stop_at`.

        Raises:
            ProcessingError: If a record fails under `on_error="fail"`.
            StreamsError: If the app has already run. Its other subclasses in `pystreams.errors`
                name the other causes of a stop, such as a missing topic or a long outage.
        """
        self._mark_started()
        if self.config.workers == 1:
            self._run_worker(0)
            return
        stop_timeout = self.config.shutdown_timeout.total_seconds() + _CLOSE_TIMEOUT_SECONDS
        self._supervisor = WorkerSupervisor(self.config.workers, self._run_worker, stop_timeout)
        with stop_on_signals(self._supervisor.stop):
            self._supervisor.run()

    def stop(self) -> None:
        """Request a clean stop, from any thread. Does not wait."""
        (self._supervisor or self._runner).stop()

    def pause(self) -> None:
        """Take no more input, but stay in the group and go on restoring."""
        self.shared_state.paused = self._runner.paused = True

    def resume(self) -> None:
        """Take input again after `pause()`."""
        self.shared_state.paused = self._runner.paused = False

    def store(self, name: str) -> Any:
        """Return a read-only view of a store's committed state, safe from any thread.

        It covers this process's active partitions, and has the read methods of
        `stores.KeyValueStore`, `VersionedStore` or `WindowStore`.

        Args:
            name: The store's name.

        Raises:
            TopologyError: If no queryable store has that name.
            StoreNotReadyError: From a read, while the app starts or the store is being restored.
        """
        return self.get_store_provider().open_store(name)

    def get_store_provider(self) -> QueryableStoreProvider:
        """For `pystreams.web`, which reads single partitions."""
        application_id = self.config.application_id
        return QueryableStoreProvider(
            self.plan, application_id, read_system_clock, self.get_snapshot
        )

    def restore_progress(self) -> list[RestoreProgress]:
        """Return one entry for each store partition that is active or on standby in this process.

        Each has `store`, `partition`, the changelog offsets `start`, `position` and `end`, the
        number of `records` restored, and `done`.
        """
        snapshot = self.get_snapshot()
        return snapshot.get_restore_progress() if snapshot else []

    def metrics(self) -> dict[str, dict[str, int]]:
        """Each counter's totals, by label."""
        return self._runner.metrics.get_totals()

    def status(self) -> Status:
        """Return this process's health, tasks, lag, stores and metrics. It asks the broker, for a
        second at most.
        """
        return self.monitor.collect_status()

    def get_snapshot(self) -> WorkerSnapshot | None:
        """For `pystreams.web`: an immutable view of this process's worker."""
        return self._runner.get_snapshot()

    async def __aenter__(self) -> Self:
        """Returns once the app is processing. If it fails later, the body of the `async with` is
        cancelled and the error raised."""
        if self.config.workers > 1:
            raise ConfigError("workers= needs run(): `async with` runs one worker in this process")
        self._mark_started()
        running: Future[None] = Future()
        running.set_running_or_notify_cancel()

        def notify_running(_: State, new: State) -> None:
            if new == "running" and not running.done():
                running.set_result(None)

        self.add_state_listener(notify_running)
        self._ended = asyncio.wrap_future(self._run_in_thread())
        self._host, self._host_was_cancelled = asyncio.current_task(), False
        try:
            await asyncio.wait(
                [asyncio.wrap_future(running), self._ended], return_when=asyncio.FIRST_COMPLETED
            )
        except asyncio.CancelledError:
            self.stop()
            raise
        if self._ended.done():
            self._ended.result()
        self._ended.add_done_callback(self._interrupt_host)
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._ended.remove_done_callback(self._interrupt_host)
        host, self._host = self._host, None
        if host and self._host_was_cancelled:
            host.uncancel()
        self.stop()
        seconds = self.config.shutdown_timeout.total_seconds() + _CLOSE_TIMEOUT_SECONDS
        if not self._ended.done():
            await asyncio.wait([self._ended], timeout=seconds)
        if not self._ended.done():
            raise UnavailableError("a function did not return within shutdown_timeout")
        self._ended.result()

    def _interrupt_host(self, ended: asyncio.Future[None]) -> None:
        if self._host and ended.exception():
            self._host_was_cancelled = self._host.cancel()

    def _run_in_thread(self) -> Future[None]:
        ended: Future[None] = Future()
        ended.set_running_or_notify_cancel()
        loop = asyncio.get_running_loop()

        def run() -> None:
            try:
                self._serve_and_work(loop)
            except BaseException as error:
                ended.set_exception(error)
            else:
                ended.set_result(None)

        threading.Thread(target=run, name="pystreams-tasks", daemon=True).start()
        return ended

    def _run_worker(self, worker_index: int) -> None:
        self.worker_index = worker_index
        with stop_on_signals(self._runner.stop), reduce_gc_frequency():
            self._serve_and_work()
        if self._runner.is_finished:
            self.stop()  # or the supervisor would restart this worker

    def _serve_and_work(self, host_loop: asyncio.AbstractEventLoop | None = None) -> None:
        worker_index, server = self.worker_index, self._server
        self._enter_state("rebalancing")
        try:
            with (
                limit_switch_interval(
                    _REQUEST_SWITCH_INTERVAL if server or host_loop else _IO_SWITCH_INTERVAL
                ),
                server(worker_index) if server else nullcontext(self.config.advertised_url) as url,
                self.monitor.watch_current_thread(worker_index),
            ):
                self.config = self._runner.config = replace(self.config, advertised_url=url)
                self._runner.run(worker_index, host_loop)
        except BaseException as error:
            self.monitor.failure = f"{type(error).__name__}: {error}"
            self._enter_state("failed")
            raise

    def _mark_started(self) -> None:
        if self._was_started:
            raise StreamsError("this KafkaStreams has already run: make a new one")
        self._was_started = True

    def _enter_state(self, state: State) -> None:
        """Called on each iteration of the worker's loop."""
        self.shared_state.record_heartbeat(self.worker_index, state)
        self._runner.paused = self.shared_state.paused  # another process may have set it
        if state == self._state:
            return
        old, self._state = self._state, state
        verb = "has" if state == "failed" else "is"
        log.info("%s %s %s", self.config.application_id, verb, state)
        for listener in self._listeners:
            try:
                listener(old, state)
            except Exception:
                log.exception("a state listener failed")
