"""Connections to brokers. Each request uses its own, so that none waits behind a long poll."""

import asyncio
import math
import time
from collections import defaultdict
from typing import Any

from pystreams.transport.kafka.connection import Connection
from pystreams.transport.kafka.error_codes import RetriableError
from pystreams.transport.kafka.sasl import authenticate, check_tls_error
from pystreams.transport.kafka.settings import Address, Settings
from pystreams.transport.kafka.wire import Api, Request
from pystreams.transport.protocol import Outage

MAX_CONNECTIONS_PER_BROKER = 16


class ConnectionPool:
    """Honors throttling (KIP-219).

    A broker that throttles a request mutes its connection for `throttle_ms`. Requests of the same
    API wait for that long; others, such as a commit or a heartbeat, use another connection.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._tls = settings.security.ssl_context() if settings.security else None
        self._idle: defaultdict[Address, list[Connection]] = defaultdict(list)
        self._semaphores: defaultdict[Address, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(MAX_CONNECTIONS_PER_BROKER)
        )
        self._throttled_until: defaultdict[int, dict[Address, float]] = defaultdict(dict)
        self.outage: Outage | None = None  # no broker has responded since a request failed

    async def send_request(
        self,
        address: Address,
        request: Request,
        timeout: float | None = None,
        *,
        send_by: float = math.inf,
    ) -> Any:
        """Make one attempt. Raises `RetriableError` if there is no response within `timeout`.

        The timeout starts when any throttling has ended, or at the monotonic time `send_by`.
        """
        throttled_until = self._throttled_until[request.api.key]
        if (delay := min(throttled_until.get(address, 0), send_by) - time.monotonic()) > 0:
            await asyncio.sleep(delay)
        try:
            async with (
                asyncio.timeout(timeout or self._settings.request_timeout),
                self._semaphores[address],
            ):
                connection = self._take_idle(address) or await self._connect(address)
                response = await connection.send_request(request)
        except OSError as error:
            self._close_idle(address)  # they have probably failed too, possibly without a reset
            check_tls_error(error, address)
            reason = "the request timed out" if isinstance(error, TimeoutError) else str(error)
            message = f"{address}: {reason or 'the connection was reset'}"
            began_at = self.outage.began_at if self.outage else time.monotonic()
            self.outage = Outage(began_at, f"no broker responds ({message})")
            raise RetriableError(message) from error
        self.outage = None
        if (throttle_ms := getattr(response, "throttle_ms", 0)) > 0:
            connection.muted_until = time.monotonic() + throttle_ms / 1000
            throttled_until[address] = connection.muted_until
        self._idle[address].append(connection)
        return response

    def get_throttle_seconds(self, api: Api) -> float:
        """Return the time until no broker throttles `api`."""
        now = time.monotonic()
        return max([now, *self._throttled_until[api.key].values()]) - now

    def close(self) -> None:
        for address in list(self._idle):
            self._close_idle(address)

    def _take_idle(self, address: Address) -> Connection | None:
        idle, now = self._idle[address], time.monotonic()
        for index in reversed(range(len(idle))):
            if idle[index].muted_until <= now:
                connection = idle.pop(index)
                if connection.is_usable:
                    return connection
                connection.close()
        return None

    async def _connect(self, address: Address) -> Connection:
        security = self._settings.security
        # An unresponsive address must leave time to try another.
        async with asyncio.timeout(self._settings.connect_timeout / 2):
            connection = await Connection.open(address, self._settings.client_id, self._tls)
            try:
                if security and security.mechanism:
                    await authenticate(connection, security)
            except BaseException:
                connection.close()
                raise
        return connection

    def _close_idle(self, address: Address) -> None:
        for connection in self._idle.pop(address, ()):
            connection.close()
