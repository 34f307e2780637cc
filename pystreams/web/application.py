"""The ASGI app: its routes, and the mapping of errors to responses."""

import asyncio
import hashlib
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import cached_property
from importlib.resources import files
from urllib.parse import parse_qsl, unquote

import msgspec
from prometheus_client import REGISTRY, CollectorRegistry
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from pystreams.diagrams.svg import render_svg
from pystreams.errors import ConfigError, StoreNotReadyError, UnavailableError
from pystreams.runtime.kafka_streams import KafkaStreams
from pystreams.runtime.queries.store_provider import get_queryable_stores
from pystreams.topology.layout import Layout
from pystreams.web import prometheus
from pystreams.web.access import AccessControl
from pystreams.web.http_errors import STATUS_BY_CODE, ErrorCode, HttpError
from pystreams.web.peers import APPLICATION_HEADER, READ_PATH, STATUS_PATH, PeerClient
from pystreams.web.stores import DistributedStore, PeerReadRequest
from pystreams.web.summary import Instance, Summarizer
from pystreams.web.user_metrics import collect_samples
from pystreams.web.values import get_key_notation

log = logging.getLogger(__name__)

Handler = Callable[[Request], Awaitable[Response]]

_MAX_BODY_BYTES = 1 << 20
_QUERY_THREAD_COUNT = 4
_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_EXTRA_HEADERS: dict[ErrorCode, dict[str, str]] = {
    "not_ready": {"retry-after": "1"},
    "token_required": {"www-authenticate": "Bearer"},
}
_FILES = {
    "/": ("index.html", "text/html"),
    "/dashboard.css": ("dashboard.css", "text/css"),
    "/dashboard.js": ("dashboard.js", "text/javascript"),
    "/browser.js": ("browser.js", "text/javascript"),
    "/charts.js": ("charts.js", "text/javascript"),
    "/topology.js": ("topology.js", "text/javascript"),
    "/common.js": ("common.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}


class WebApp:
    """An ASGI app with one app's queries, metrics, health checks and dashboard. Mount it under any
    prefix.

    Args:
        app: The app to serve.
        token: The bearer token that requests must have; by default `PYSTREAMS_HTTP_TOKEN`. Without
            one, only loopback requests are answered.
        stuck_after: The liveness check fails once a worker's loop has not run for this long; by
            default the app's `outage_timeout`.
        registry: The Prometheus registry of your own metrics, which `/metrics` includes.

    Raises:
        ConfigError: If an argument is invalid.
    """

    def __init__(
        self,
        app: KafkaStreams,
        *,
        token: str | None = None,
        stuck_after: timedelta | None = None,
        registry: CollectorRegistry = REGISTRY,
    ) -> None:
        if not isinstance(app, KafkaStreams):
            raise ConfigError(f"expected a KafkaStreams, not a {type(app).__name__}")
        if not isinstance(stuck_after, timedelta | None):
            raise ConfigError(f"stuck_after must be a timedelta, not {stuck_after!r}")
        if not isinstance(registry, CollectorRegistry):
            raise ConfigError(f"registry must be a CollectorRegistry, not {registry!r}")
        self._app = app
        self._registry = registry
        self._summarizer = Summarizer()
        self.access = AccessControl(token)
        app.monitor.is_served = True
        app.monitor.stuck_after = stuck_after or app.monitor.stuck_after
        self._peers = PeerClient(self.access, app)
        threads = ThreadPoolExecutor(_QUERY_THREAD_COUNT, "pystreams-queries")
        self._stores = {
            name: DistributedStore(app, spec, self._peers, threads)
            for name, spec in get_queryable_stores(app.plan).items()
        }
        self._router = Router(
            [
                self._create_route("GET", "/stores/{store}/{key:path}", self._query),
                self._create_route("GET", "/stores/{store}", self._query),
                self._create_route("POST", READ_PATH, self._read_for_peer),
                self._create_route("POST", STATUS_PATH, self._get_status_for_peer),
                self._create_route("GET", "/stores", self._list_stores),
                self._create_route("GET", "/metrics", self._get_metrics),
                self._create_route("GET", "/status", self._get_status),
                self._create_route("GET", "/topology.svg", self._get_topology),
                self._create_route("POST", "/pause", self._pause),
                self._create_route("POST", "/resume", self._resume),
                # These expose no data, and probes and browsers send no token.
                self._create_route("GET", "/health/live", self._check_liveness, is_public=True),
                self._create_route("GET", "/health/ready", self._check_readiness, is_public=True),
                *(
                    self._create_route("GET", path, _create_file_handler(*f), is_public=True)
                    for path, f in _FILES.items()
                ),
            ],
            redirect_slashes=False,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._router(scope, receive, send)

    async def aclose(self) -> None:
        """Close the idle connections to other instances."""
        await self._peers.close()

    def _create_route(
        self, method: str, path: str, handler: Handler, *, is_public: bool = False
    ) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                if not is_public:
                    self.access.check(request)
                return await handler(request)
            except HttpError as http_error:
                return _create_error_response(http_error.code, str(http_error))
            except (StoreNotReadyError, UnavailableError) as error:
                return _create_error_response("not_ready", str(error))
            except ClientDisconnect:
                return _create_error_response("bad_request", "the request was cut off")
            except Exception as error:
                log.exception("could not answer a request for %s", path)
                return _create_error_response(
                    "unreadable", f"{type(error).__name__}: see the instance's log"
                )

        return Route(path, endpoint, methods=[method])

    async def _query(self, request: Request) -> Response:
        store = self._get_store(request.path_params["store"])
        return _create_response(await store.query(_parse_parameters(request)))

    async def _list_stores(self, request: Request) -> Response:
        specs = (store.spec for store in self._stores.values())
        return _create_json_response(
            [{"name": s.name, "kind": s.kind, "keys": get_key_notation(s.keys)} for s in specs]
        )

    async def _read_for_peer(self, request: Request) -> Response:
        self._check_peer(request)
        body = bytearray()
        async with asyncio.timeout(10):
            async for chunk in request.stream():
                body += chunk
                if len(body) > _MAX_BODY_BYTES:
                    raise HttpError("bad_request", f"the body is over {_MAX_BODY_BYTES:,} bytes")
        try:
            peer_request = msgspec.msgpack.decode(body, type=PeerReadRequest)
        except msgspec.DecodeError as error:
            raise HttpError("bad_request", str(error)) from None
        store = self._get_store(peer_request.read.store)
        if peer_request.signature != store.spec.signature:
            raise HttpError("not_ready", f"store {store.spec.name!r} is of another version here")
        return _create_msgpack_response(
            await store.read_locally(peer_request.read, peer_request.partitions)
        )

    async def _get_status_for_peer(self, request: Request) -> Response:
        self._check_peer(request)
        return _create_msgpack_response(
            await asyncio.to_thread(self._describe_self, includes_group=False)
        )

    async def _get_metrics(self, request: Request) -> Response:
        app = self._app
        page = await asyncio.to_thread(
            lambda: prometheus.render(app.status(), app.config.application_id, self._registry)
        )
        return _create_response(page, prometheus.CONTENT_TYPE)

    async def _get_status(self, request: Request) -> Response:
        snapshot = self._app.get_snapshot()
        assignment = snapshot.assignment if snapshot else None
        peers = assignment.peers if assignment else []
        own_id = assignment.generation.member_id if assignment else ""
        urls = sorted((peer.url for peer in peers if peer.member_id != own_id), key=str)
        own, *others = await asyncio.gather(
            asyncio.to_thread(self._describe_self, includes_group=True),
            *map(self._fetch_peer_status, urls),
        )
        assert own.status is not None
        summary = self._summarizer.summarize(own.status, others)
        instances = [own, *others]
        for status in filter(None, (instance.status for instance in instances)):
            status.history, status.other_inputs = [], []  # the summary has them
        application_id = self._app.config.application_id
        return _create_json_response(
            {
                "application": application_id,
                "summary": summary,
                "instances": instances,
                "sink_sources": {
                    name: source for source, (name, _) in self._app.plan.external_sinks.items()
                },
                "sink_topics": _get_sink_topics(snapshot.context.layout) if snapshot else {},
            }
        )

    def _describe_self(self, *, includes_group: bool) -> Instance:
        status = self._app.monitor.collect_status(includes_group=includes_group)
        url = self._app.config.advertised_url
        return Instance(url, status, self._topology_id, collect_samples(self._registry))

    async def _fetch_peer_status(self, url: str | None) -> Instance:
        try:
            instance = await self._peers.call(url, STATUS_PATH, None, Instance)
        except HttpError as http_error:
            return Instance(url, error=str(http_error))
        return msgspec.structs.replace(instance, url=url)

    @cached_property
    def _topology_svg(self) -> bytes:
        return render_svg(self._app.plan).encode()

    @cached_property
    def _topology_id(self) -> str:
        signatures = [store.spec.signature for store in self._stores.values()]
        return hashlib.sha256(self._topology_svg + repr(signatures).encode()).hexdigest()[:16]

    async def _get_topology(self, request: Request) -> Response:
        svg = await asyncio.to_thread(lambda: self._topology_svg)
        return _create_response(svg, "image/svg+xml")

    async def _pause(self, request: Request) -> Response:
        self._app.pause()
        return _create_json_response({"paused": True})

    async def _resume(self, request: Request) -> Response:
        self._app.resume()
        return _create_json_response({"paused": False})

    async def _check_liveness(self, request: Request) -> Response:
        state = self._app.monitor.get_instance_health()
        return _create_json_response(
            {"state": state}, 503 if state in ("stuck", "failed", "stopped") else 200
        )

    async def _check_readiness(self, request: Request) -> Response:
        state = self._app.monitor.get_instance_health()
        return _create_json_response({"state": state}, 200 if state == "running" else 503)

    def _get_store(self, name: str) -> DistributedStore:
        if name not in self._stores:
            raise HttpError(
                "no_such_store", f"there is no store {name!r}: see {list(self._stores)}"
            )
        return self._stores[name]

    def _check_peer(self, request: Request) -> None:
        if request.headers.get(APPLICATION_HEADER) != self._app.config.application_id:
            raise HttpError("misconfigured", "another app listens here: check advertised_url")


def _get_sink_topics(layout: Layout) -> dict[str, str | None]:
    sub_topologies = layout.plan.sub_topologies
    return dict(item for sub in sub_topologies for item in layout.get_sink_topics(sub).items())


def _parse_parameters(request: Request) -> dict[str, str]:
    """Strictly decoded, since replacing invalid bytes would look up another key."""
    scope = request.scope
    try:
        unquote(scope.get("raw_path") or b"", errors="strict")
        pairs = parse_qsl(scope["query_string"].decode(), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise HttpError("bad_request", "the URL must be percent-encoded UTF-8") from None
    if "\n" in scope["path"]:  # routes drop a final one
        raise HttpError("bad_request", "give a key that has a line break as ?key=")
    if "key" in request.path_params:
        pairs.append(("key", request.path_params["key"]))
    parameters = dict(pairs)
    if len(parameters) < len(pairs):
        raise HttpError("bad_request", "a parameter is given twice, or the key also in the path")
    return parameters


def _create_file_handler(name: str, media_type: str) -> Handler:
    content = (files("pystreams.web") / "static" / name).read_bytes()

    async def handler(request: Request) -> Response:
        return _create_response(content, media_type)

    return handler


def _create_response(
    body: bytes, media_type: str = "application/json", status: int = 200
) -> Response:
    return Response(body, status, _HEADERS, media_type)


def _create_json_response(content: object, status: int = 200) -> Response:
    return _create_response(msgspec.json.encode(content), status=status)


def _create_msgpack_response(content: object) -> Response:
    return _create_response(msgspec.msgpack.encode(content), "application/msgpack")


def _create_error_response(code: ErrorCode, message: str) -> Response:
    response = _create_json_response({"code": code, "error": message}, STATUS_BY_CODE[code])
    response.headers.update(_EXTRA_HEADERS.get(code, {}))
    return response
