"""A real PostgreSQL server on a free loopback port."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psycopg

from tests.servers import find_free_ports
from tests.servers.conda import CondaProgram
from tests.servers.kafka import START_TIMEOUT_SECONDS
from tests.servers.processes import start_watchdog

PROGRAM = CondaProgram("postgres", "postgresql>=18", "PYSTREAMS_TEST_POSTGRES")
USER, PASSWORD = "tester", "test-password-8d1f"


class PostgresServer:
    """Serves `url` from `__enter__` to `__exit__`. Without `is_durable` it never calls fsync,
    which a crash of the server alone does not need."""

    def __init__(self, *, is_durable=False):
        self.port = find_free_ports(1)[0]
        self.url = f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "fsync": "on" if is_durable else "off",
        }
        self._process = None

    def __enter__(self):
        self._program = Path(PROGRAM.install()).resolve()
        with ExitStack() as stack:
            self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory("-postgres")))
            self._log = stack.enter_context(tempfile.TemporaryFile())
            self._options = {"cwd": self._directory, "stdout": self._log, "stderr": self._log}
            if os.geteuid() == 0:
                self._drop_root()
            (self._directory / "password").write_text(PASSWORD)
            initdb = [self._program.with_name("initdb"), "-D", "data", "--no-sync", "-U", USER]
            initdb += ["--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8", "--no-locale"]
            result = subprocess.run(initdb, timeout=START_TIMEOUT_SECONDS, **self._options)
            if result.returncode:
                raise self._create_start_error()
            stack.callback(self.stop)
            self.start()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def start(self):
        command = [self._program, "-D", "data"]
        command += [f"--{name}={value}" for name, value in self._settings.items()]
        self._process = subprocess.Popen(command, start_new_session=True, **self._options)
        self._watchdog = start_watchdog(self._process.pid)
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while True:
            try:
                return self.connect().close()
            except psycopg.OperationalError:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise self._create_start_error() from None
                time.sleep(0.05)

    def stop(self):
        """Stop without a checkpoint, so that the next start is a crash recovery."""
        process, self._process = self._process, None
        if process:
            with self._watchdog:
                self._watchdog.kill()
                self._watchdog.wait()
            process.send_signal(signal.SIGQUIT)
            process.wait(START_TIMEOUT_SECONDS)

    def connect(self):
        return psycopg.connect(self.url, autocommit=True, connect_timeout=10)

    def _drop_root(self):
        """PostgreSQL refuses to run as root."""
        nobody = pwd.getpwnam("nobody")
        os.chown(self._directory, nobody.pw_uid, nobody.pw_gid)
        self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        if not all(parent.stat().st_mode & 0o001 for parent in self._program.parents):
            # That user cannot reach the installation, as under /root.
            prefix = self._directory / "installation"
            shutil.copytree(self._program.parents[1], prefix, symlinks=True)
            self._program = prefix / "bin" / self._program.name

    def _create_start_error(self):
        self._log.seek(0)
        return RuntimeError(f"PostgreSQL did not start:\n{self._log.read()[-4000:].decode()}")
