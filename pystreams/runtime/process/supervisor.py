"""`workers=N`: several worker processes, restarted if they are killed."""

import ctypes
import json
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from pystreams import errors

log = logging.getLogger(__name__)

_MAX_RESTARTS_PER_MINUTE = 10
_LOCATION_FIELDS = ("operator", "topic", "partition", "offset")  # of a ProcessingError


class WorkerSupervisor:
    """Workers are forked, so that a topology of lambdas need not be pickled. A worker that exits
    with an error would fail the same way again, so that stops them all."""

    def __init__(
        self, worker_count: int, run_worker: Callable[[int], None], stop_timeout: float
    ) -> None:
        if "fork" not in multiprocessing.get_all_start_methods():
            raise errors.ConfigError("workers= needs fork; here, start several copies instead")
        self._worker_count, self._run_worker, self._stop_timeout = (
            worker_count,
            run_worker,
            stop_timeout,
        )
        self._context = multiprocessing.get_context("fork")
        self._children: dict[int, tuple[BaseProcess, Connection]] = {}
        self._restarts: deque[float] = deque(maxlen=_MAX_RESTARTS_PER_MINUTE * worker_count)
        self._stopping = self._context.RawValue(ctypes.c_bool)  # shared, so a worker can set it too

    def stop(self) -> None:
        self._stopping.value = True

    def run(self) -> None:
        try:
            for worker_index in range(self._worker_count):
                self._spawn(worker_index)
            while not self._stopping.value:
                wait([child.sentinel for child, _ in self._children.values()], timeout=0.1)
                for worker_index, (child, _) in list(self._children.items()):
                    if child.exitcode is not None and not self._stopping.value:
                        self._restart(worker_index)
        finally:
            overdue = self._stop_all()
        for worker_index in self._children:
            self._raise_worker_error(worker_index)
        if overdue:
            raise errors.UnavailableError(
                f"worker {overdue[0]} did not stop within shutdown_timeout and was killed; "
                "the input since its last commit will be processed at the next start"
            )

    def _spawn(self, worker_index: int) -> None:
        reader, writer = self._context.Pipe(duplex=False)
        child = self._context.Process(
            target=self._run_child, args=(worker_index, writer, os.getpid())
        )
        child.start()
        writer.close()
        self._children[worker_index] = (child, reader)

    def _run_child(self, worker_index: int, error_pipe: Connection, parent: int) -> None:
        def stop_when_orphaned() -> None:
            while os.getppid() == parent:
                time.sleep(0.5)
            os.kill(os.getpid(), signal.SIGTERM)

        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        threading.Thread(target=stop_when_orphaned, daemon=True).start()
        try:
            self._run_worker(worker_index)
        except errors.StreamsError as error:
            log.debug("worker %d failed", worker_index, exc_info=True)
            # The parent reads only after this process has exited, so it must fit the pipe.
            location = {
                name: getattr(error, name) for name in _LOCATION_FIELDS if hasattr(error, name)
            }
            text = json.dumps(
                [type(error).__name__, str(error)[:2500], location], ensure_ascii=False
            )
            error_pipe.send_bytes(text.encode(errors="replace"))
            sys.exit(1)

    def _restart(self, worker_index: int) -> None:
        self._raise_worker_error(worker_index)
        code = self._children[worker_index][0].exitcode
        now = time.monotonic()
        if len(self._restarts) == self._restarts.maxlen and now - self._restarts[0] < 60:
            raise errors.StreamsError(f"workers keep ending (last with code {code}): check memory")
        self._restarts.append(now)
        log.warning("worker %d ended with code %s; starting it again", worker_index, code)
        self._spawn(worker_index)

    def _raise_worker_error(self, worker_index: int) -> None:
        child, error_pipe = self._children[worker_index]
        if child.exitcode is None or child.exitcode <= 0:
            return
        try:
            error_type, message, location = json.loads(error_pipe.recv_bytes())
        except EOFError:
            error_type, message, location = (
                "",
                f"it ended with code {child.exitcode}; see its output",
                {},
            )
        raise getattr(errors, error_type, errors.StreamsError)(
            f"worker {worker_index}: {message}", **location
        )

    def _stop_all(self) -> list[int]:
        """Return the workers that had to be killed."""
        for child, _ in self._children.values():
            child.terminate()
        deadline, overdue = time.monotonic() + self._stop_timeout, []
        for worker_index, (child, _) in self._children.items():
            child.join(max(deadline - time.monotonic(), 0))
            if child.is_alive():
                overdue.append(worker_index)
                child.kill()
                child.join()
        return overdue
