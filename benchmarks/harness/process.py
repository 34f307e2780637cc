"""A running instance of a system, and its resource usage as Linux reports it."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
STOP_TIMEOUT_SECONDS = 30


class TrialError(Exception):
    pass


def read_memory_mib(pid: int, field: str = "VmRSS") -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024


def read_peak_memory_mib(pid: int) -> float:
    return read_memory_mib(pid, "VmHWM")


def read_cpu_seconds(pid: int, thread_id: int | None = None) -> float:
    directory = f"/proc/{pid}" if thread_id is None else f"/proc/{pid}/task/{thread_id}"
    fields = Path(directory, "stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def pin_thread(cpu: int | None) -> Iterator[None]:
    """Restrict this thread, and the threads that it starts, to `cpu` unless that is None."""
    allowed_cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, allowed_cpus if cpu is None else {cpu})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed_cpus)


class AppProcess:
    def __init__(self, command: list[str], log_file: Path, *, has_input: bool = False) -> None:
        self._log_file = log_file
        self._start_time = time.monotonic()
        stdin = subprocess.PIPE if has_input else subprocess.DEVNULL
        with log_file.open("wb") as log:
            self._process = subprocess.Popen(
                command, cwd=REPOSITORY_ROOT, stdin=stdin, stdout=log, stderr=log
            )
        self.pid = self._process.pid
        self._compiler_thread_ids: list[int] = []

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time

    def read_log(self) -> str:
        return self._log_file.read_text(errors="replace")

    def write_line(self, line: str) -> None:
        """Write to standard input, which requires `has_input`."""
        self._process.stdin.write(f"{line}\n".encode())
        self._process.stdin.flush()

    def require_alive(self) -> None:
        if (status := self._process.poll()) is not None:
            raise self.create_error(f"the app exited with status {status}")

    def create_error(self, reason: str) -> TrialError:
        return TrialError(f"{reason}\n{self.read_log()[-4000:]}")

    def wait_for_log(self, pattern: str, timeout_seconds: float = 180) -> re.Match[str]:
        while not (match := re.search(pattern, self.read_log(), re.MULTILINE)):
            self.require_alive()
            if self.elapsed_seconds > timeout_seconds:
                raise self.create_error(f"the app did not log {pattern!r} in {timeout_seconds} s")
            time.sleep(0.1)
        return match

    def move_compiler_threads(self, cpu: int) -> None:
        """Run a JVM's two JIT compiler threads on `cpu`, at a lower priority than the broker."""
        while len(self._compiler_thread_ids) < 2:
            self.require_alive()
            if self.elapsed_seconds > STOP_TIMEOUT_SECONDS:
                raise self.create_error("the JVM did not start its C1 and C2 compiler threads")
            time.sleep(0.05)
            with suppress(FileNotFoundError, ProcessLookupError):  # a thread has just exited
                self._compiler_thread_ids = [
                    int(thread.name)
                    for thread in Path(f"/proc/{self.pid}/task").iterdir()
                    if "CompilerThre" in (thread / "comm").read_text()
                ]
        for thread_id in self._compiler_thread_ids:
            os.sched_setaffinity(thread_id, {cpu})
            os.setpriority(os.PRIO_PROCESS, thread_id, os.getpriority(os.PRIO_PROCESS, 0) + 5)

    def read_compiler_cpu_seconds(self) -> float:
        return sum(read_cpu_seconds(self.pid, each) for each in self._compiler_thread_ids)

    def send_signal(self, signal_number: int) -> None:
        self._process.send_signal(signal_number)

    def stop(self, signal_number: int = signal.SIGTERM) -> None:
        self._process.send_signal(signal_number)
        self.wait_for_exit()

    def wait_for_exit(self) -> None:
        """Wait for the process to exit, and kill it after STOP_TIMEOUT_SECONDS."""
        try:
            self._process.wait(STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
