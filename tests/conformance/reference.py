"""Java's answers, from one JVM that stays up for many scenarios."""

import json
import os
import subprocess
import tempfile
import threading
from pathlib import Path

from tests.conformance.scenario import by_node

PROGRAMS = Path(__file__).with_name("java")
ANSWER_SECONDS = 120


def command(classpath, program, *arguments):
    # The quick compiler alone: these runs are short and most of their time is RocksDB's.
    options = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx1g"]
    return ["java", *options, "-cp", classpath, str(PROGRAMS / program), *arguments]


class JavaError(Exception):
    """Kafka Streams itself threw on this scenario."""


class Java:
    def __init__(self, classpath):
        self._state = tempfile.TemporaryDirectory(
            dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        )
        self._log = Path(self._state.name, "stderr")
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                command(classpath, "Scenarios.java", self._state.name),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._process.terminate()
        self._process.communicate(timeout=ANSWER_SECONDS)
        self._state.cleanup()

    def run(self, scenario):
        deadline = threading.Timer(ANSWER_SECONDS, self._process.kill)
        deadline.start()
        try:
            print(json.dumps(scenario), file=self._process.stdin, flush=True)
            line = self._process.stdout.readline()
        finally:
            deadline.cancel()
        if not line:
            raise RuntimeError(f"the JVM gave no answer:\n{self._log.read_text()[-3000:]}")
        answer = json.loads(line)
        if isinstance(answer, dict):
            raise JavaError(answer["error"])
        return by_node(answer)
