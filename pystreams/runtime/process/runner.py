"""Drives one worker on Kafka, from its start to a stop that has a deadline."""

import logging
import queue
import threading
from asyncio import AbstractEventLoop
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import ExitStack

from pystreams.config import Config
from pystreams.errors import StreamsError, UnavailableError
from pystreams.runtime.intervals import RuntimeIntervals, read_system_clock
from pystreams.runtime.metrics import Metrics
from pystreams.runtime.snapshot import State, WorkerSnapshot
from pystreams.runtime.worker.stream_worker import StreamWorker
from pystreams.topology.plan import Plan
from pystreams.transport.protocol import Transport

log = logging.getLogger(__name__)

_CONNECT_TIMEOUT_SECONDS = 15
_LEAVE_TIMEOUT_SECONDS = 5


def connect(config: Config) -> Transport:
    # Imported here, so that unit tests do not pay for loading the Kafka client.
    from pystreams.transport.kafka import KafkaTransport

    outage_timeout = config.outage_timeout.total_seconds()
    return KafkaTransport(
        config.bootstrap_servers,
        client_id=config.client_id or config.application_id,
        client_rack=config.client_rack,
        security=config.security,
        compression=config.compression,
        replication_factor=config.replication_factor,
        max_batch_bytes=config.max_batch_bytes,
        connect_timeout=min(_CONNECT_TIMEOUT_SECONDS, outage_timeout),
        outage_timeout=outage_timeout,
        session_timeout=config.session_timeout.total_seconds(),
        transaction_timeout=config.transaction_timeout.total_seconds(),
    )


class WorkerRunner:
    def __init__(self, plan: Plan, config: Config, on_state: Callable[[State], None]) -> None:
        self._plan = plan
        self.config = config
        self._on_state = on_state
        self.metrics = Metrics()
        self.worker: StreamWorker | None = None
        self.transport: Transport | None = None
        self.paused = False
        self.is_finished = False  # the group has reached `stop_at`
        self._is_stopping = False
        self._has_timed_out = False
        # Seconds until the transport is closed by force, or None once the run has ended.
        self._deadlines: queue.SimpleQueue[float | None] = queue.SimpleQueue()

    def get_snapshot(self) -> WorkerSnapshot | None:
        return self.worker.get_snapshot() if self.worker else None

    def stop(self) -> None:
        """Safe from any thread, and in a signal handler."""
        if not self._is_stopping:
            self._is_stopping = True
            started = self.worker is not None and self.worker.loop is not None
            self._deadlines.put(self.config.shutdown_timeout.total_seconds() if started else 0)

    def run(self, worker_index: int, host_loop: AbstractEventLoop | None = None) -> None:
        state: State = "failed"
        try:
            self._run(connect(self.config), worker_index, host_loop)
            state = "stopped"
        finally:
            self._on_state(state)
            if self.config.tracing:
                from pystreams.runtime.task.tracing import flush_spans

                flush_spans()

    def _run(
        self, transport: Transport, worker_index: int, host_loop: AbstractEventLoop | None
    ) -> None:
        self.transport = transport
        self.worker = worker = StreamWorker(
            self._plan,
            self.config,
            transport,
            RuntimeIntervals(),
            read_system_clock,
            self.metrics,
            host_loop,
        )
        threading.Thread(target=self._enforce_deadline, args=(transport,), daemon=True).start()
        with ExitStack() as cleanup:  # in reverse: others take over while the stores are saved
            cleanup.callback(worker.close)
            cleanup.callback(transport.close)
            cleanup.callback(self._deadlines.put, None)
            cleanup.callback(self._leave_group, worker)
            cleanup.callback(worker.close_loop)
            self._run_until_stopped(worker, transport, worker_index)

    def _leave_group(self, worker: StreamWorker) -> None:
        self._is_stopping = True
        self._deadlines.put(_LEAVE_TIMEOUT_SECONDS)
        if not self._has_timed_out:
            worker.leave_group()

    def _run_until_stopped(
        self, worker: StreamWorker, transport: Transport, worker_index: int
    ) -> None:
        try:
            worker.start(worker_index)
            while not self._is_stopping:
                is_busy = worker.run_once(paused=self.paused)
                self._on_state(worker.state)
                if worker.is_finished:
                    self.is_finished = True
                    self.stop()
                elif not is_busy and worker.loop:
                    transport.wait(worker.loop.get_wait_seconds())
            self._on_state("stopping")
            worker.shut_down()
        except (StreamsError, CancelledError) as error:
            if not self._has_timed_out:
                raise
            if worker.loop is not None:
                raise UnavailableError(
                    "could not commit within shutdown_timeout; the input since the last commit "
                    "will be processed at the next start"
                ) from error

    def _enforce_deadline(self, transport: Transport) -> None:
        seconds = self._deadlines.get()
        try:
            while seconds is not None:
                seconds = self._deadlines.get(timeout=seconds)
        except queue.Empty:
            self._has_timed_out = True
            transport.close()
