"""Runs the command as a process, in its own directory."""

import json
import os
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from typing import NamedTuple

COMMAND = [sys.executable, "-m", "pystreams"]
PRELUDE = """\
from datetime import timedelta
from pystreams import *
builder = StreamsBuilder()
"""
ECHO = 'builder.stream("in").to("out")'
WORD_COUNT = """
lines = builder.stream("{0}lines", value_serde=serdes.String())
words = lines.flat_map_values(lambda line: line.split()).group_by(lambda key, word: word)
words.count(store="counts").to_stream().to("{0}counts")
"""


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def pairs(self):
        return [(record["key"], record["value"]) for record in self.records]


class Shell(ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        (directory / "tmp").mkdir()
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("PYSTREAMS_")}
        self.env |= {"XDG_STATE_HOME": str(directory / "home"), "TMPDIR": str(directory / "tmp")}

    def write(self, name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        path = self.directory / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def app(self, code, name="app.py", end="topology = builder.build()"):
        self.write(name, f"{PRELUDE}{textwrap.dedent(code).strip()}\n{end}\n")

    def run(self, line, *more, stdin="", code=0, **env):
        done = subprocess.run(
            [*COMMAND, *line.split(), *more],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            cwd=self.directory,
            env=self.env | env,
            timeout=90,
        )
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr or "debug" in line, done.stderr
        return Result(done.returncode, done.stdout, done.stderr)

    def start(self, line, env=None, **streams):
        """The process is killed when the test ends."""
        process = subprocess.Popen(
            [*COMMAND, *line.split()], cwd=self.directory, env=self.env | (env or {}), **streams
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process
