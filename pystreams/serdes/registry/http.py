"""JSON over HTTP with one deadline, retries and failover. Errors never show credentials."""

import json
import random
import ssl
import time
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote, urlsplit

from pystreams.errors import AccessError, ConfigError, UnavailableError

if TYPE_CHECKING:
    import httpx

MAX_REPLY_BYTES = 64 << 20
_INITIAL_BACKOFF_SECONDS = 0.1
_ATTEMPTS_PER_URL = 4
_CONNECTION_LOST = (ssl.SSLEOFError, ssl.SSLSyscallError, ssl.SSLZeroReturnError)


class Reply(NamedTuple):
    status: int
    body: Any  # None if it is not JSON

    def get(self, name: str) -> Any:
        return self.body.get(name) if isinstance(self.body, dict) else None

    def __str__(self) -> str:
        message = self.get("message")
        return f"HTTP {self.status}" + (f", {str(message)[:1000]}" if message else "")


class Service:
    """Replicas of one service. Calls are rare, so none keeps its connection."""

    def __init__(
        self,
        service_name: str,
        urls: list[str],
        timeout_seconds: float,
        ssl_context: ssl.SSLContext | None,
    ) -> None:
        if not urls or timeout_seconds <= 0:
            raise ConfigError(f"the {service_name} needs a URL and a positive timeout")
        self._replicas = [_split_credentials(service_name, url.strip()) for url in urls]
        self.urls = ",".join(url for url, _ in self._replicas)
        self._name = f"the {service_name} at {self.urls}"
        self._timeout_seconds = timeout_seconds
        self._ssl_context = ssl_context
        self._replica_index = 0

    def call(self, method: str, path: str, **request: Any) -> Reply:
        import httpx

        deadline = time.monotonic() + self._timeout_seconds
        last_error = "the timeout expired before the first request"
        for remaining_seconds in self._iterate_attempts(deadline):
            url, credentials = self._replicas[self._replica_index]
            try:
                with (
                    httpx.Client(
                        verify=self._ssl_context or _get_default_ssl_context(),
                        auth=credentials,
                        timeout=remaining_seconds,
                    ) as client,
                    client.stream(method, url + path, **request) as response,
                ):
                    reply = self._read_reply(response, deadline)
            except httpx.LocalProtocolError, httpx.InvalidURL, UnicodeError:
                # Their messages quote the header, which may be a token.
                raise ConfigError(f"a header or the URL for {self._name} is malformed") from None
            except (httpx.HTTPError, OSError) as error:
                self._raise_if_tls_refused(error)
                last_error = f"{type(error).__name__}: {error}"
                continue
            if reply.status in (401, 403):
                raise AccessError(
                    f"{self._name} refused {method} {path or '/'} (HTTP {reply.status}); "
                    "check the credentials and what they are allowed to do"
                )
            if reply.status < 500 and reply.status not in (408, 429):
                return reply
            last_error = str(reply)
        raise UnavailableError(f"{self._name} is not answering ({last_error})")

    def _iterate_attempts(self, deadline: float) -> Iterator[float]:
        """Yield the remaining seconds. A failover to another replica lasts for later calls."""
        count = len(self._replicas)
        for attempt in range(_ATTEMPTS_PER_URL * count):
            if attempt and attempt % count == 0:
                backoff = random.uniform(0, _INITIAL_BACKOFF_SECONDS * 2 ** (attempt // count))
                time.sleep(max(0, min(backoff, deadline - time.monotonic())))
            remaining_seconds = deadline - time.monotonic()
            if remaining_seconds <= 0:
                return
            yield remaining_seconds
            self._replica_index = (self._replica_index + 1) % count

    def _read_reply(self, response: httpx.Response, deadline: float) -> Reply:
        body = bytearray()
        for chunk in response.iter_bytes():
            body += chunk
            if time.monotonic() > deadline:
                raise TimeoutError("the reply is too slow")
            if len(body) > MAX_REPLY_BYTES:
                raise ConfigError(f"{self._name} sent more than {MAX_REPLY_BYTES} bytes")
        try:
            return Reply(response.status_code, json.loads(body))
        except ValueError, RecursionError:
            return Reply(response.status_code, None)

    def _raise_if_tls_refused(self, error: BaseException | None) -> None:
        while error is not None:
            would_block = isinstance(error, ssl.SSLWantReadError | ssl.SSLWantWriteError)
            if isinstance(error, ssl.SSLError) and not (
                would_block or isinstance(error, _CONNECTION_LOST)
            ):
                raise AccessError(
                    f"TLS with {self._name} failed ({error}); pass an ssl_context= that trusts "
                    "its certificate and, if it asks for one, holds yours"
                ) from error
            error = error.__cause__ or error.__context__


def _split_credentials(service_name: str, url: str) -> tuple[str, tuple[str, str] | None]:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or "@" in parts.path or parts.query or parts.fragment:
        raise ConfigError(
            f"the {service_name}'s URL must look like https://host:8081, with any credentials "
            "in it percent-encoded"
        )
    base_url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")
    if parts.username is None:
        return base_url, None
    return base_url, (unquote(parts.username), unquote(parts.password or ""))


@cache
def _get_default_ssl_context() -> ssl.SSLContext:
    return ssl.create_default_context()
