"""Real servers on loopback, for tests and benchmarks."""

import os
import socket
from contextlib import ExitStack


def require(missing):
    """Skip the running test if `missing` gives a reason; in CI, fail it."""
    if not missing:
        return
    import pytest  # benchmarks use this package without pytest

    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(missing, pytrace=False)
    pytest.skip(missing)


def find_free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]
