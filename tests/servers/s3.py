"""A real S3 server (MinIO) on a free loopback port.

The program is the one that PYSTREAMS_TEST_MINIO names, or `minio` on the PATH, or else
conda-forge's, which micromamba fetches once into the checkout's cache.
"""

import tempfile
import time
from contextlib import ExitStack, suppress

import httpx

from tests.servers import find_free_ports
from tests.servers.conda import CondaProgram
from tests.servers.kafka import START_TIMEOUT_SECONDS
from tests.servers.processes import spawn_server

PROGRAM = CondaProgram("minio", "minio-server", "PYSTREAMS_TEST_MINIO")
ACCESS_KEY, SECRET_KEY = "testkey", "testsecret"


describe_missing = PROGRAM.describe_missing


class S3Server:
    """Serves `url` from `__enter__` to `__exit__`, and keeps its objects in `directory`.
    It can be entered again. `settings` are the arguments for a boto3 client."""

    def __init__(self, directory):
        self._directory = directory
        self.address = f"127.0.0.1:{find_free_ports(1)[0]}"
        self.url = f"http://{self.address}"
        self.settings = {
            "endpoint_url": self.url,
            "region_name": "us-east-1",
            "aws_access_key_id": ACCESS_KEY,
            "aws_secret_access_key": SECRET_KEY,
        }

    def __enter__(self):
        command = [PROGRAM.install(), "server", self._directory, "--address", self.address]
        environment = {
            "HOME": str(self._directory),
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            **dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off"),
        }
        with ExitStack() as stack:
            log = stack.enter_context(tempfile.TemporaryFile())
            server = spawn_server(stack, command, env=environment, stdout=log, stderr=log)
            deadline = time.monotonic() + START_TIMEOUT_SECONDS
            while not self._is_ready():
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"MinIO did not start:\n{log.read()[-4000:]}")
                time.sleep(0.05)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    def _is_ready(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/minio/health/cluster", trust_env=False).is_success
        return False
