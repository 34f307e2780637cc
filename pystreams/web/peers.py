"""Calls to the app's other workers, at the URLs that they advertise through the group."""

import asyncio

import httpx
import msgspec

from pystreams.runtime.kafka_streams import KafkaStreams
from pystreams.web.access import TOKEN_HINT, AccessControl
from pystreams.web.http_errors import ErrorCode, HttpError

# The number is the format of these calls, since versions meet in a rolling upgrade.
READ_PATH, STATUS_PATH = "/peer/1/read", "/peer/2/status"
APPLICATION_HEADER = "pystreams-application"
CALL_TIMEOUT_SECONDS = 3


class _ErrorBody(msgspec.Struct):
    code: ErrorCode
    error: str


class PeerClient:
    """A bare transport follows no redirect and uses no proxy, so the token goes nowhere else."""

    def __init__(self, access: AccessControl, app: KafkaStreams) -> None:
        self._access, self._app = access, app
        self._tls = httpx.create_ssl_context()
        self._loop: asyncio.AbstractEventLoop | None = None

    async def call[T](self, url: str | None, path: str, body: object, response_type: type[T]) -> T:
        if url is None:
            raise HttpError(
                "misconfigured",
                "another instance has to answer, but advertises no URL: call serve() there, or "
                "set its advertised_url to where its WebApp is mounted",
            )
        try:
            async with asyncio.timeout(CALL_TIMEOUT_SECONDS):
                response = await self._post(url.rstrip("/") + path, msgspec.msgpack.encode(body))
        except (TimeoutError, httpx.HTTPError, httpx.InvalidURL) as error:
            reason = type(error).__name__
            raise HttpError("not_ready", f"{url} did not answer ({reason}): retry") from None
        try:
            if response.status_code == 200:
                return msgspec.msgpack.decode(response.content, type=response_type)
            error_body = msgspec.json.decode(response.content, type=_ErrorBody)
        except msgspec.DecodeError:
            code: ErrorCode = "not_ready" if response.status_code >= 502 else "misconfigured"
            message = f"{url} answered {response.status_code}, and not as a pystreams app does"
            raise HttpError(code, f"{message}: check its advertised_url") from None
        if error_body.code in ("token_required", "forbidden"):
            raise HttpError("misconfigured", f"{url} refused this instance: {TOKEN_HINT}")
        code = (
            error_body.code if error_body.code in ("unreadable", "misconfigured") else "not_ready"
        )
        raise HttpError(code, f"{url}: {error_body.error}")

    async def close(self) -> None:
        if self._loop is asyncio.get_running_loop():
            self._loop = None
            await self._transport.aclose()

    async def _post(self, url: str, body: bytes) -> httpx.Response:
        if self._loop is not (loop := asyncio.get_running_loop()):
            # Idle connections end before the 5 s after which uvicorn would close them.
            limits = httpx.Limits(max_connections=100, keepalive_expiry=2)
            self._loop = loop
            self._transport = httpx.AsyncHTTPTransport(verify=self._tls, limits=limits)
        headers = {
            **self._access.get_auth_headers(),
            APPLICATION_HEADER: self._app.config.application_id,
        }
        request = httpx.Request("POST", url, headers=headers, content=body)
        response = await self._transport.handle_async_request(request)
        try:
            await response.aread()
        finally:
            await response.aclose()
        return response
