"""A real schema registry (Apicurio, through its Confluent API) on a free loopback port."""

import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress

import httpx
from filelock import FileLock

from tests.servers import find_free_ports, maven
from tests.servers.kafka import FAST_STARTUP_FLAGS, START_TIMEOUT_SECONDS
from tests.servers.processes import spawn_server

VERSION = "2.3.1.Final"
HOME = maven.CACHE / f"apicurio-{VERSION}"


def describe_missing():
    """Why the registry cannot run on this machine, or None if it can."""
    if shutil.which("java") is None or (not HOME.exists() and shutil.which("mvn") is None):
        return "The schema registry needs Java 25, and Maven"
    return None


class SchemaRegistry:
    """Serves `url` from `__enter__` to `__exit__`, empty and at Confluent's default, BACKWARD.

    `cpu` pins it to those cores.
    """

    def __init__(self, cpu=None):
        (self._port,) = find_free_ports(1)
        self._launcher = [] if cpu is None else ["taskset", "-c", str(cpu)]
        self.url = f"http://127.0.0.1:{self._port}/apis/ccompat/v6"

    def __enter__(self):
        listen = ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={self._port}"]
        with ExitStack() as stack:
            temporary_directory = (
                f"-Djava.io.tmpdir={stack.enter_context(tempfile.TemporaryDirectory())}"
            )
            command = [
                *self._launcher,
                "java",
                *FAST_STARTUP_FLAGS,
                *listen,
                temporary_directory,
                "-jar",
                _get_runner_jar(),
            ]
            log = stack.enter_context(tempfile.TemporaryFile())
            jvm = spawn_server(stack, command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            deadline = time.monotonic() + START_TIMEOUT_SECONDS
            while not self._configure():
                if jvm.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"The registry did not start:\n{log.read()[-4000:]}")
                time.sleep(0.1)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    def _configure(self):
        with suppress(httpx.TransportError):
            level = {"compatibility": "BACKWARD"}
            return httpx.put(f"{self.url}/config", json=level, trust_env=False).is_success
        return False


def _get_runner_jar():
    maven.CACHE.mkdir(exist_ok=True)
    with FileLock(maven.CACHE / "apicurio.lock", timeout=maven.FETCH_TIMEOUT_SECONDS):
        if not HOME.exists():
            partial = HOME.with_name("apicurio.partial")
            artifact = f"io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
            maven.mvn("dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={partial}")
            (archive,) = partial.glob("*.tar.gz")
            subprocess.run(
                ["tar", "xzf", archive], cwd=partial, check=True, timeout=START_TIMEOUT_SECONDS
            )
            archive.unlink()
            partial.rename(HOME)
    return next(HOME.glob("*-runner.jar"))
