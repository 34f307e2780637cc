"""Runs the `pystreams` command on the application of a `ClusterFixture`."""

import os
import subprocess
import sys
from pathlib import Path

_ROOT = Path(__file__).parents[2]
TIMEOUT_SECONDS = 1800  # enough for the largest measurement


def start_command(fixture, topology, line, *arguments):
    """APP in `line` stands for a file that builds `topology(builder, fixture.name)`."""
    path = fixture.directory / f"{topology.__name__}_app.py"
    path.write_text(
        f"import pystreams, {topology.__module__} as module\n"
        "builder = pystreams.StreamsBuilder()\n"
        f"module.{topology.__name__}(builder, {fixture.name!r})\n"
    )
    words = [str(path) if word == "APP" else word for word in line.split()]
    settings = {
        "PYSTREAMS_APPLICATION_ID": fixture.name,
        "PYSTREAMS_BOOTSTRAP_SERVERS": fixture.client.servers,
        "PYSTREAMS_STATE_DIR": str(fixture.directory / "state"),
    }
    return subprocess.Popen(
        [sys.executable, "-m", "pystreams", *words, *map(str, arguments)],
        cwd=_ROOT,
        env=os.environ | settings,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run_command(fixture, topology, line, *arguments, exit_code=0):
    """Return the standard output or, if it is expected to fail, the standard error."""
    with start_command(fixture, topology, line, *arguments) as process:
        try:
            output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
        finally:
            process.kill()
    assert process.returncode == exit_code, errors
    return errors if exit_code else output
