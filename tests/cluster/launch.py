"""The main program of an app that a test starts; see `process.py`."""

import json
import logging
import os
import signal
import sys
import threading
from datetime import timedelta
from functools import partial
from pkgutil import resolve_name

from pystreams import KafkaStreams, StreamsBuilder
from pystreams.config import Config
from pystreams.runtime.intervals import RuntimeIntervals
from pystreams.runtime.process import runner

# Periodic maintenance runs within a test's lifetime.
SHORT_INTERVALS = partial(RuntimeIntervals, topic_check=0.5, purge=0.5, persist=1)


def print_line(*values):
    os.write(1, f"{' '.join(map(str, values))}\n".encode())


def use_short_intervals(app):
    runner.RuntimeIntervals = SHORT_INTERVALS


def set_connect_timeout(app, seconds):
    runner._CONNECT_TIMEOUT_SECONDS = seconds


def dump(app, path, names):
    with open(path, "w") as file:
        json.dump({name: dict(app.store(name).all()) for name in names}, file)
    print_line("dumped")


def _run_commands(app, commands):
    for line in commands:
        function, *arguments = json.loads(line)
        resolve_name(function)(app, *arguments)
    os.killpg(0, signal.SIGKILL)  # the test's process has exited


def main(topology, name, settings, preparations):
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(process)d %(message)s")
    builder = StreamsBuilder()
    resolve_name(topology)(builder, name)
    for setting, value in settings.items():
        if isinstance(getattr(Config, setting, None), timedelta):
            settings[setting] = timedelta(seconds=value)
    app = KafkaStreams(builder.build(), application_id=name, **settings)
    app.add_state_listener(lambda old, new: print_line("state", new))
    for function, *arguments in preparations:
        resolve_name(function)(app, *arguments)
    # Not sys.stdin, whose lock a forked worker would inherit.
    threading.Thread(target=_run_commands, args=(app, os.fdopen(os.dup(0))), daemon=True).start()
    app.run()


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
