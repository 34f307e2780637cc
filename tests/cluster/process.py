"""An app in a process of its own, so that it can be signalled and killed."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from tests.cluster import launch
from tests.helpers import DEADLINE, wait_until

_ROOT = Path(__file__).parents[2]


def _to_json_value(value):
    if isinstance(value, timedelta):
        return value.total_seconds()
    return f"{value.__module__}:{value.__name__}" if callable(value) else str(value)


class AppProcess:
    """`topology(builder, name)` builds the app, whose application_id is `name`.

    Each of `before` is a function and its arguments, called there with the app before it runs.
    """

    def __init__(self, topology, name, *, before=((launch.use_short_intervals,),), **settings):
        job = json.dumps([topology, name, settings, before], default=_to_json_value)
        self._process = subprocess.Popen(
            [sys.executable, "-m", launch.__name__, job],
            cwd=_ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        self.pid = self._process.pid
        self.state = "created"
        self.lines = []
        self._output_thread = threading.Thread(target=self._read_output, daemon=True)
        self._output_thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def output(self):
        return "".join(self.lines)

    @property
    def is_alive(self):
        return self._process.poll() is None

    def require_alive(self):
        assert self.is_alive, f"the app ended with status {self.wait()}:\n{self.output[-6000:]}"

    def call(self, function, *arguments):
        """Have a thread of the app's process call `function(app, *arguments)`."""
        print(
            json.dumps([function, *arguments], default=_to_json_value),
            file=self._process.stdin,
            flush=True,
        )

    def await_line(self, text):
        wait_until(lambda: f"{text}\n" in self.lines, f"the app to print {text!r}", self)

    def await_running(self):
        wait_until(lambda: self.state == "running", "the app to run", self)

    def dump_stores(self, names, path):
        """Return the contents of the key-value stores in `names`. Call it only once."""
        self.call(launch.dump, path, names)
        self.await_line("dumped")
        return json.loads(Path(path).read_text())

    def send_signal(self, number):
        self._process.send_signal(number)

    def wait(self):
        """Return the exit status."""
        status = self._process.wait(DEADLINE)
        self._output_thread.join(DEADLINE)
        return status

    def await_error_message(self):
        """Wait for the app to fail, and return the error's class and message."""
        assert self.wait() == 1, self.output[-6000:]
        return self.output.rpartition("\npystreams.errors.")[2]

    def stop(self, number=signal.SIGTERM):
        self.send_signal(number)
        assert self.wait() == 0, self.output[-6000:]

    def kill(self):
        if self._output_thread.is_alive():  # so its process group still exists
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.wait()
        with suppress(BrokenPipeError):
            self._process.stdin.close()

    def _read_output(self):
        with self._process.stdout as lines:
            for line in lines:
                self.lines.append(line)
                if line.startswith("state "):
                    self.state = line.split()[1]
