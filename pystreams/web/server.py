"""The web app on a server of its own, beside each worker."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from ipaddress import ip_address
from urllib.parse import urlsplit

import uvicorn
from prometheus_client import REGISTRY, CollectorRegistry

from pystreams.errors import ConfigError
from pystreams.request_priority import PrioritySelector
from pystreams.runtime.kafka_streams import KafkaStreams
from pystreams.web.access import TOKEN_HINT, is_loopback
from pystreams.web.application import WebApp

log = logging.getLogger(__name__)

_SHUTDOWN_TIMEOUT_SECONDS = 2
_MAX_CONNECTIONS = 1000


def serve(
    app: KafkaStreams,
    *,
    host: str = "127.0.0.1",
    port: int = 8080,
    token: str | None = None,
    stuck_after: timedelta | None = None,
    registry: CollectorRegistry = REGISTRY,
) -> None:
    """Have the app answer HTTP for as long as it runs. Call it before `run()`; it returns at once.

    Args:
        app: The app to serve.
        host: The address to listen on.
        port: Worker n listens on `port` + n, or with port 0 on any free port.
        token: The bearer token that requests must have; by default `PYSTREAMS_HTTP_TOKEN`. Without
            one, only loopback requests are answered.
        stuck_after: The liveness check fails once a worker's loop has not run for this long; by
            default the app's `outage_timeout`.
        registry: The Prometheus registry of your own metrics, which `/metrics` includes.

    Raises:
        ConfigError: If `port` is invalid, or `host` is not loopback and there is no token.
        StreamsError: If the app has already run, or is already served.
    """
    web = WebApp(app, token=token, stuck_after=stuck_after, registry=registry)
    if type(port) is not int or not 0 <= port <= 65536 - app.config.workers:
        raise ConfigError("port must be a number from 0 to 65535, less one for each more worker")
    if not (is_loopback(host) or web.access.has_token):
        raise ConfigError(f"listening on {host!r} reaches beyond this machine: {TOKEN_HINT}")

    @contextmanager
    def listen(worker: int) -> Iterator[str]:
        advertised_url = app.config.advertised_url
        if (
            advertised_url
            and app.config.workers > 1
            and not (port and urlsplit(advertised_url).port)
        ):
            raise ConfigError("with workers=, give a port both to serve() and in advertised_url")
        with _bind(host, port and port + worker) as listener, _run_server(web, listener):
            url = _add_port_offset(advertised_url, worker) if advertised_url else _get_url(listener)
            log.info("queries, metrics and the dashboard are at %s", url)
            yield url

    app.attach_server(listen)


def _bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ConfigError(f"cannot listen on {host} port {port}: {error.strerror}") from None
    # Connections inherit it. Without it, a response's body waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def _run_server(web: WebApp, listener: socket.socket) -> Iterator[None]:
    server = uvicorn.Server(
        uvicorn.Config(
            web,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="warning",
            access_log=False,  # URLs hold keys
            proxy_headers=False,
            server_header=False,
            limit_concurrency=_MAX_CONNECTIONS,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
    )

    async def main() -> None:
        await server.serve([listener])
        await web.aclose()

    def run_event_loop() -> None:
        asyncio.run(main(), loop_factory=lambda: asyncio.SelectorEventLoop(PrioritySelector()))

    thread = threading.Thread(target=run_event_loop, name="pystreams-http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(_SHUTDOWN_TIMEOUT_SECONDS + 1)


def _get_url(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    if ip_address(host).is_unspecified:
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _add_port_offset(url: str, worker: int) -> str:
    parts = urlsplit(url)
    if not parts.port:
        return url
    host, _, _ = parts.netloc.rpartition(":")
    return parts._replace(netloc=f"{host}:{parts.port + worker}").geturl()
