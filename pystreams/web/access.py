"""Authorizes requests: by bearer token, or if none is set, by loopback origin."""

import hmac
import ipaddress
import os
import re

from starlette.requests import Request

from pystreams.errors import ConfigError
from pystreams.web.http_errors import HttpError

TOKEN_VARIABLE = "PYSTREAMS_HTTP_TOKEN"
TOKEN_HINT = f"set {TOKEN_VARIABLE}, or pass token=, alike on every instance"

_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9.]+))(?::\d+)?")
# Behind a proxy on this machine, anyone would seem to be local.
_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


class AccessControl:
    def __init__(self, token: str | None) -> None:
        if token is None:
            token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
        if token is not None and not (isinstance(token, str) and re.fullmatch(r"[!-~]+", token)):
            raise ConfigError("the token must be printable ASCII without spaces, and not empty")
        self._token = token

    @property
    def has_token(self) -> bool:
        return self._token is not None

    def get_auth_headers(self) -> dict[str, str]:
        """The headers for a call to a peer."""
        return {"authorization": f"Bearer {self._token}"} if self._token else {}

    def check(self, request: Request) -> None:
        """A browser never sends a bearer token by itself, so with one no site can forge a call."""
        if self._token is None:
            _check_local(request)
            return
        scheme, _, presented_token = request.headers.get("authorization", "").partition(" ")
        is_valid = hmac.compare_digest(presented_token.encode(), self._token.encode())
        if not is_valid or scheme.lower() != "bearer":
            raise HttpError("token_required", "send the header 'Authorization: Bearer <token>'")


def _check_local(request: Request) -> None:
    headers = request.headers
    endpoints = (request.scope.get("client"), request.scope.get("server"))
    is_direct = not any(name in headers for name in _PROXY_HEADERS)
    if not (is_direct and all(end and is_loopback(end[0]) for end in endpoints)):
        raise HttpError("forbidden", f"beyond loopback or a proxy, a token is needed: {TOKEN_HINT}")
    # A site can point its own name at 127.0.0.1, but the browser still sends that name.
    host = headers.get("host", "").lower()
    parts = _HOST_HEADER.fullmatch(host)
    if not (parts and is_loopback(parts[1] or parts[2])):
        raise HttpError("forbidden", f"use the host localhost or 127.0.0.1, or else {TOKEN_HINT}")
    own_origin = f"{request.scope.get('scheme', 'http')}://{host}"
    site = headers.get("sec-fetch-site", "none")
    if headers.get("origin", own_origin).lower() != own_origin or site not in (
        "none",
        "same-origin",
    ):
        raise HttpError("forbidden", f"other sites' pages need a token: {TOKEN_HINT}")
