"""A loopback proxy in front of one Kafka broker, to close, delay or alter its traffic."""

import socket
import struct
import threading
import time
from collections import Counter
from contextlib import suppress


class KafkaProxy:
    """Clients that bootstrap from `address` stay behind it: responses list it as the broker.

    While `refusing` is true, new connections are closed at once. `requests` counts by API key.
    `overrides` maps API keys to handlers like those of `intercept`, which stay until removed.
    `bytes_per_second` limits each direction, over all connections together.
    """

    def __init__(self, broker):
        host, port = broker.rsplit(":", 1)
        self._broker = host, int(port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        own_port = self._listener.getsockname()[1]
        self.address = f"127.0.0.1:{own_port}"
        self.refusing = False
        self.requests = Counter()
        self.bytes_per_second = None
        self._idle_times = {"request": 0.0, "reply": 0.0}
        self._encoded_addresses = [
            host.encode() + struct.pack(">i", item) for item in (int(port), own_port)
        ]
        self._is_forwarding = threading.Event()
        self._is_forwarding.set()
        self._lock = threading.Lock()
        self._sockets = set()
        self._interceptors = []
        self.overrides = {}

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.refusing = True
        _shut_down(self._listener)
        self._listener.close()
        self.cut()
        self.resume()

    def cut(self):
        """Close every open connection."""
        with self._lock:
            for item in self._sockets:
                _shut_down(item)

    def stall(self):
        """Delay all requests and responses until `resume`."""
        self._is_forwarding.clear()

    def resume(self):
        self._is_forwarding.set()

    def intercept(self, api_key, handler, times=1):
        """Pass the next `times` requests with `api_key` to `handler(request, forward)`.

        `forward()` sends the request, or its argument, to the broker and returns the response. The
        handler returns the response for the client, or None to close the connection. None of these
        has a size prefix.
        """
        with self._lock:
            self._interceptors += [(api_key, handler)] * times

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with suppress(OSError), client, socket.socket() as broker:
            with self._lock:
                if self.refusing:
                    return
                self._sockets |= {client, broker}
            try:
                broker.connect(self._broker)
                while response := self._handle_request(_receive(client), broker):
                    self._is_forwarding.wait()
                    self._throttle("reply", len(response))
                    _send(client, response)
            finally:
                with self._lock:
                    self._sockets -= {client, broker}

    def _handle_request(self, request, broker):
        def forward(request=request):
            _send(broker, request)
            response = _receive(broker)
            return (
                response.replace(*self._encoded_addresses)
                if api_key in _APIS_WITH_ADDRESSES
                else response
            )

        self._is_forwarding.wait()
        self._throttle("request", len(request))
        (api_key,) = struct.unpack_from(">h", request)
        with self._lock:
            self.requests[api_key] += 1
            found = next((item for item in self._interceptors if item[0] == api_key), None)
            if found:
                self._interceptors.remove(found)
        handler = found[1] if found else self.overrides.get(api_key)
        return handler(request, forward) if handler else forward()

    def _throttle(self, direction, byte_count):
        """Sleep for the transfer time, in chunks so that connections share the bandwidth."""
        while byte_count > 0 and (rate := self.bytes_per_second):
            with self._lock:
                start_time = max(self._idle_times[direction], time.monotonic())
                end_time = start_time + min(byte_count, _THROTTLE_CHUNK_BYTES) / rate
                self._idle_times[direction] = end_time
            time.sleep(max(0, end_time - time.monotonic()))
            byte_count -= _THROTTLE_CHUNK_BYTES


_APIS_WITH_ADDRESSES = (3, 10)  # Metadata and FindCoordinator
_THROTTLE_CHUNK_BYTES = 256 * 1024


def _send(sock, frame):
    sock.sendall(struct.pack(">i", len(frame)) + frame)


def _receive(sock):
    return _read(sock, int.from_bytes(_read(sock, 4)))


def _read(sock, size):
    data = sock.recv(size, socket.MSG_WAITALL)
    if len(data) < size:
        raise ConnectionError("closed")
    return data


def _shut_down(sock):
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
