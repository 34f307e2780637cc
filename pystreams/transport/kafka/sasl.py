"""SASL authentication, and classification of TLS handshake errors."""

import asyncio
import ssl
import time
from collections.abc import Callable, Mapping
from typing import Any

from aiokafka.conn import OAuthAuthenticator, SaslPlainAuthenticator, ScramAuthenticator

from pystreams.errors import AccessError
from pystreams.security import Security
from pystreams.transport.kafka import apis
from pystreams.transport.kafka.connection import Connection
from pystreams.transport.kafka.error_codes import ErrorCode, RetriableError
from pystreams.transport.kafka.settings import Address

_REJECTION_ALERTS = ("CERTIFICATE", "UNKNOWN_CA", "HANDSHAKE_FAILURE", "PROTOCOL_VERSION")


async def authenticate(connection: Connection, security: Security) -> None:
    broker = f"The broker at {connection.address}"
    response = await connection.send_request(apis.SASL_HANDSHAKE(mechanism=security.mechanism))
    if response.error == ErrorCode.UNSUPPORTED_SASL_MECHANISM:
        offered = ", ".join(response.mechanisms)
        raise AccessError(f"{broker} does not offer {security.mechanism}, only {offered}.")
    if response.error:
        raise AccessError(f"{broker} does not use SASL on this port. Remove the mechanism setting.")

    credentials = "token" if security.token else f"username {security.username!r} or its password"
    if security.extensions:
        credentials += f" or the extensions {sorted(security.extensions)}"
    authenticator = _create_authenticator(security)
    challenge = None
    try:
        while step := await authenticator.step(challenge):
            response = await connection.send_request(apis.SASL_AUTHENTICATE(payload=step[0]))
            challenge = response.payload
            # An invalid token produces a challenge. The broker's message may contain the token.
            if response.error or (security.token and challenge):
                raise AccessError(f"{broker} rejected the {credentials} ({security.mechanism}).")
    except ValueError, KeyError, AssertionError:
        raise AccessError(f"{broker} failed SCRAM server verification.") from None
    if response.lifetime_ms:
        # The broker closes a connection that is used after its SASL session expires.
        connection.expires_at = time.monotonic() + response.lifetime_ms / 1000 * 0.8


def check_tls_error(error: OSError, address: Address) -> None:
    """Raise `AccessError` if `error` is a certificate or TLS negotiation failure."""
    if isinstance(error, ssl.SSLCertVerificationError):
        raise AccessError(
            f"The certificate of the broker at {address} is not trusted: {error.verify_message}. "
            "Set ca_file to its CA certificate, and use a host name that the certificate lists."
        ) from error
    reason = getattr(error, "reason", None) or ""
    if "ALERT" in reason and any(alert in reason for alert in _REJECTION_ALERTS):
        raise AccessError(
            f"The broker at {address} rejected the TLS handshake ({reason}). "
            "If it requires a client certificate, set cert_file to one that it trusts."
        ) from error


def _create_authenticator(security: Security) -> Any:
    if security.token:
        return OAuthAuthenticator(
            sasl_oauth_token_provider=_TokenProvider(security.token, security.extensions or {})
        )
    arguments = {
        "loop": asyncio.get_running_loop(),
        "sasl_plain_username": security.username,
        "sasl_plain_password": security.password,
    }
    if security.mechanism == "PLAIN":
        return SaslPlainAuthenticator(**arguments)
    return ScramAuthenticator(**arguments, sasl_mechanism=security.mechanism)


class _TokenProvider:
    def __init__(self, get_token: Callable[[], str], extensions: Mapping[str, str]) -> None:
        self._get_token = get_token
        self._extensions = extensions

    def extensions(self) -> Mapping[str, str]:
        return self._extensions

    async def token(self) -> str:
        try:
            return await asyncio.to_thread(self._get_token)
        except Exception as error:
            # Retried, as the identity provider may be unavailable. The message may contain secrets.
            raise RetriableError(f"the token function raised {type(error).__name__}") from None
