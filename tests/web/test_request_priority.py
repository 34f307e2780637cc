import selectors
import socket

import pytest

from pystreams import request_priority
from pystreams.request_priority import PrioritySelector, RequestPriority


class BusyServer:
    """Stands in for the clock and for `is_server_idle`: each wait lasts until its timeout."""

    def __init__(self):
        self.now, self.pauses = 1000.0, []

    def is_set(self):
        return False

    def wait(self, timeout):
        self.now += timeout
        self.pauses.append(timeout)


@pytest.fixture
def priority(monkeypatch):
    monkeypatch.setattr(request_priority, "REQUEST_PRIORITY", priority := RequestPriority())
    return priority


def test_a_flood_of_requests_takes_half_of_the_task_threads_time(priority, monkeypatch):
    server = priority.is_server_idle = BusyServer()
    monkeypatch.setattr(request_priority, "monotonic", lambda: server.now)
    for _ in range(100):
        server.now += 0.002
        priority.wait_for_requests()
    assert server.pauses == pytest.approx([0.05] + [0.002] * 99)


def test_the_server_is_busy_from_a_request_until_its_next_wait(priority):
    server_socket, client_socket = socket.socketpair()
    with server_socket, client_socket, PrioritySelector() as selector:
        selector.register(server_socket, selectors.EVENT_READ)
        client_socket.send(b"x")
        assert selector.select(1)
        assert not priority.is_server_idle.is_set()
        server_socket.recv(1)
        assert not selector.select(0)  # the event loop has callbacks to run
        assert not priority.is_server_idle.is_set()
        assert not selector.select(0.001)
        assert priority.is_server_idle.is_set()
        client_socket.send(b"x")
        assert selector.select(1)
    assert priority.is_server_idle.is_set()
