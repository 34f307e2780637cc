"""Bearer tokens by OAuth's client credentials grant."""

import ssl
import time
from datetime import timedelta
from urllib.parse import quote_plus

from pystreams.errors import AccessError
from pystreams.serdes.registry.http import Service

_DEFAULT_LIFETIME_SECONDS = 300
_RENEWAL_FRACTION = 0.8


class OAuth:
    """Fetches bearer tokens by OAuth's client credentials grant, and renews them before they
    expire. Pass it as the `token` of a `RegistryClient`.

    Args:
        token_url: The token endpoint.
        client_id: The client's id.
        client_secret: The client's secret.
        scope: The scope to request.
        ssl_context: For a private CA, or mutual TLS.
        timeout: The time limit of a call, with all its retries.

    Raises:
        AccessError: When it is called, if the endpoint returns no token.
    """

    def __init__(
        self,
        token_url: str,
        client_id: str,
        client_secret: str,
        *,
        scope: str | None = None,
        ssl_context: ssl.SSLContext | None = None,
        timeout: timedelta = timedelta(seconds=3),
    ) -> None:
        self._service = Service("token service", [token_url], timeout.total_seconds(), ssl_context)
        self._path = "/" if token_url.endswith("/") else ""
        self._credentials = (quote_plus(client_id), quote_plus(client_secret))  # RFC 6749, 2.3.1
        self._form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
        self._cached_token = ("", float("-inf"))

    def __call__(self) -> str:
        token, renew_at = self._cached_token
        now = time.monotonic()
        if now >= renew_at:
            reply = self._service.call("POST", self._path, data=self._form, auth=self._credentials)
            token = reply.get("access_token")
            if not isinstance(token, str):
                raise AccessError(
                    f"{self._service.urls} gave no token (HTTP {reply.status}); "
                    "check the client id, secret and scope"
                )
            lifetime = float(reply.get("expires_in") or _DEFAULT_LIFETIME_SECONDS)
            self._cached_token = (token, now + lifetime * _RENEWAL_FRACTION)
        return token
