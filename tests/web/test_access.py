"""Who is answered. The app never runs here, and requests go straight to its ASGI interface."""

import socket

import httpx
import pytest
from fastapi import FastAPI

from pystreams.errors import ConfigError
from pystreams.web import WebApp, serve
from pystreams.web.access import TOKEN_VARIABLE
from tests.web import shop
from tests.web.instances import TOKEN, make_app

LOCAL, REMOTE = "127.0.0.1", "192.0.2.7"
GUARDED = ["GET /stores", "GET /stores/counts/a", "GET /metrics", "GET /status", "POST /pause"]
GUARDED += ["GET /topology.svg", "POST /resume", "POST /peer/1/read", "POST /peer/2/status"]


@pytest.fixture
def app(tmp_path):
    return make_app(shop.topology("shop"), "shop", "127.0.0.1:1", tmp_path)


async def send_request(web, line, *, peer=LOCAL, server=LOCAL, content=None, **headers):
    host = FastAPI()
    host.mount("/streams", web)
    method, path = line.split(" ")
    transport = httpx.ASGITransport(host, client=(peer, 50_000))
    headers = {"host": "localhost:8080"} | {k.replace("_", "-"): v for k, v in headers.items()}
    async with httpx.AsyncClient(transport=transport) as client:
        url = f"http://{server}:8080/streams{path}"
        return await client.request(method, url, headers=headers, content=content)


@pytest.mark.parametrize(
    "request_is",
    [
        {"peer": REMOTE},
        {"server": REMOTE},
        {"x_forwarded_for": REMOTE},
        {"host": "rebound.example:8080"},
        {"host": "localhost.example"},
        {"host": "127.0.0.1.example"},
        {"origin": "http://other.example"},
        {"origin": "http://localhost:3000"},
        {"origin": "null"},
        {"sec_fetch_site": "cross-site"},
    ],
    ids=str,
)
async def test_with_no_token_only_this_machine_is_answered(app, request_is):
    web = WebApp(app)
    for line in GUARDED:
        response = await send_request(web, line, **request_is)
        assert (response.status_code, response.json()["code"]) == (403, "forbidden")
        assert not app.status().paused


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1:8080", "[::1]:8080"])
async def test_the_dashboards_own_requests_pass(app, host):
    own = {"host": host, "origin": f"http://{host}", "sec_fetch_site": "same-origin"}
    assert (
        await send_request(WebApp(app), "POST /pause", peer="::ffff:127.0.0.1", **own)
    ).is_success
    assert app.status().paused


async def test_a_token_is_needed_even_on_loopback(app, monkeypatch, caplog):
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    web = WebApp(app)
    for line in GUARDED:
        for given in ("", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", b"Bearer \xff"):
            response = await send_request(web, line, authorization=given)
            assert response.status_code == 401
            assert TOKEN not in response.text + caplog.text
    outside = {"peer": REMOTE, "server": REMOTE, "host": "shop.example"}
    assert (
        await send_request(web, "GET /metrics", authorization=f"Bearer {TOKEN}", **outside)
    ).is_success


async def test_probes_need_no_token(app):
    web = WebApp(app, token=TOKEN)
    live, ready = [
        await send_request(web, f"GET /health/{kind}", peer=REMOTE) for kind in ("live", "ready")
    ]
    assert (live.status_code, ready.status_code, ready.json()) == (200, 503, {"state": "created"})


@pytest.mark.parametrize(
    ("path", "status", "hint"),
    [
        ("counts/a", 503, "not running"),
        ("nothing/a", 404, "counts"),
        ("counts?limit=1001", 400, "<= 1000"),
        ("counts?limit=0", 400, "limit"),
        ("counts?cursor=what", 400, "cursor"),
        ("counts?from=a", 400, "low"),
        ("counts?prefix=a&low=b", 400, "not 'low'"),
        ("counts/a?as_of=5", 400, "not 'as_of'"),
        ("counts/a?key=b", 400, "twice"),
        ("counts/%ff", 400, "UTF-8"),
        ("counts?key=%ff", 400, "UTF-8"),
        ("windows/a?start=-1", 400, "start"),
        ("orders/seven", 400, "Long"),
        ("orders/null", 400, "null"),
        (f"orders/{2**63}", 400, "Long"),
        (f"orders/{'[' * 5000}", 400, "Long"),
    ],
    ids=lambda value: str(value)[:24],
)
async def test_bad_queries_are_explained(app, path, status, hint):
    response = await send_request(WebApp(app), f"GET /stores/{path}")
    assert response.status_code == status
    assert hint in response.json()["error"]


@pytest.mark.parametrize("body", [b"\x01", bytes(2 << 20)], ids=["malformed", "large"])
async def test_a_bad_call_from_a_peer(app, body):
    line = "POST /peer/1/read"
    response = await send_request(WebApp(app), line, content=body, pystreams_application="shop")
    assert response.status_code == 400


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ({"host": "0.0.0.0"}, TOKEN_VARIABLE),
        ({"host": ""}, TOKEN_VARIABLE),
        ({"token": ""}, "empty"),
        ({"token": "two words"}, "spaces"),
        ({"port": 70_000}, "port"),
    ],
)
def test_serve_refuses(app, options, hint):
    with pytest.raises(ConfigError, match=hint):
        serve(app, **options)


def test_a_port_in_use_stops_the_app(app):
    with socket.create_server((LOCAL, 0)) as taken:
        serve(app, port=taken.getsockname()[1])
        with pytest.raises(ConfigError, match="cannot listen"):
            app.run()
    assert app.state == "failed"
