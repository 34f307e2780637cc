"""A connection to one broker, with at most one request in flight."""

import asyncio
import math
import socket
import ssl
import struct
import time
from collections.abc import Sequence
from io import BytesIO
from typing import Any, cast

from aiokafka.protocol.api import RequestHeader_v1, RequestHeader_v2, ResponseHeader_v0
from aiokafka.protocol.api import ResponseHeader_v1 as FlexibleResponseHeader

from pystreams.transport.kafka import apis
from pystreams.transport.kafka.error_codes import UnsupportedApiError
from pystreams.transport.kafka.settings import Address
from pystreams.transport.kafka.wire import Api, Request

# Above any real response, and below the size prefix that a TLS or HTTP response parses as.
MAX_RESPONSE_BYTES = 256 << 20
_SIZE = struct.Struct(">i")


class Connection(asyncio.BufferedProtocol):
    """Reads a response directly into its buffer, with as few socket reads as possible.

    Each read has to acquire the GIL from a busy task thread, so asyncio streams are too slow.
    """

    _transport: asyncio.Transport

    def __init__(self, address: Address, client_id: str) -> None:
        self.address = address
        self.expires_at = math.inf
        self.muted_until = 0.0  # the broker reads no request before this time
        self._client_id = client_id
        self._versions: dict[int, range] | None = None
        self._correlation_id = 0
        self._failure: Exception | None = None
        self._waiter: asyncio.Future[BytesIO] | None = None
        self._initial_buffer = memoryview(bytearray(16 << 10))  # fits most responses
        self._response: BytesIO | None = None
        self._buffer = self._initial_buffer
        self._filled_bytes = 0

    @classmethod
    async def open(cls, address: Address, client_id: str, tls: ssl.SSLContext | None) -> Connection:
        loop = asyncio.get_running_loop()
        _, self = await loop.create_connection(lambda: cls(address, client_id), *address, ssl=tls)
        response = await self.send_request(apis.API_VERSIONS())
        self._versions = {
            api.key: range(api.min_version, api.max_version + 1) for api in response.apis
        }
        return self

    @property
    def is_usable(self) -> bool:
        return self._failure is None and time.monotonic() < self.expires_at

    async def send_request(self, request: Request) -> Any:
        """Raises `OSError` if the connection fails. Any failure or cancellation closes it."""
        try:
            api = self._negotiate(request.api)
            self._send(api, request.body)
            self._waiter = asyncio.get_running_loop().create_future()
            return self._decode(api, await self._waiter)
        except BaseException:
            self.close()
            raise
        finally:
            self._waiter = None

    def close(self) -> None:
        self._fail(ConnectionError("the connection was closed"))

    def _negotiate(self, api: Api) -> Api:
        if self._versions is None:  # for ApiVersions itself
            return api
        supported = self._versions.get(api.key, ())
        if negotiated := api.negotiate(supported):
            return negotiated
        offered = f"versions {min(supported)} to {max(supported)}" if supported else "no version"
        raise UnsupportedApiError(
            f"The broker at {self.address} supports {offered} of {api.name}, but pystreams needs "
            f"one of {sorted([*api.lower_versions, api.version])}. Use a broker that is compatible "
            "with Kafka 3.0 to 4.x."
        )

    def _send(self, api: Api, body: Sequence[bytes | bytearray]) -> None:
        if self._failure:
            raise self._failure
        self._correlation_id = (self._correlation_id + 1) % 2**31
        layout = RequestHeader_v2 if api.request.has_tagged_fields else RequestHeader_v1
        header = layout.SCHEMA.encode((api.key, api.version, self._correlation_id, self._client_id))
        size = len(header) + sum(map(len, body))
        self._transport.write(memoryview(b"".join((_SIZE.pack(size), header, *body))))

    def _decode(self, api: Api, response: BytesIO) -> Any:
        fields = api.response
        layout = FlexibleResponseHeader if fields.has_tagged_fields else ResponseHeader_v0
        try:
            if layout.SCHEMA.decode(response) == (self._correlation_id,):
                return fields.decode(response)
        except ValueError, struct.error:
            pass
        raise ConnectionError(f"the response to {api.name} is malformed")

    def _fail(self, error: Exception) -> None:
        if self._failure is None:
            self._failure = error
            self._transport.abort()
            self._reset_buffer()
            if self._waiter and not self._waiter.done():
                self._waiter.set_exception(error)

    def _reset_buffer(self) -> None:
        self._buffer, self._response, self._filled_bytes = self._initial_buffer, None, 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)  # asyncio sets TCP_NODELAY
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail(exc or ConnectionError("the broker closed the connection"))

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[self._filled_bytes :]

    def buffer_updated(self, nbytes: int) -> None:
        self._filled_bytes += nbytes
        if self._response is None:
            if self._filled_bytes < _SIZE.size:
                return
            (size,) = _SIZE.unpack_from(self._initial_buffer)
            self._filled_bytes -= _SIZE.size
            if not self._filled_bytes <= size <= MAX_RESPONSE_BYTES:
                self._fail(ConnectionError("the response does not follow the Kafka protocol"))
                return
            self._response = BytesIO(bytes(size))
            self._buffer = self._response.getbuffer()
            received = self._initial_buffer[_SIZE.size : _SIZE.size + self._filled_bytes]
            self._buffer[: len(received)] = received
        if self._filled_bytes == len(self._buffer):
            if self._waiter and not self._waiter.done():
                self._waiter.set_result(self._response)
            self._reset_buffer()
