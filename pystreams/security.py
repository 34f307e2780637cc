"""TLS and SASL settings for connections to Kafka."""

import os
import re
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

from pystreams.errors import ConfigError

Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]


@dataclass(frozen=True, kw_only=True)
class Security:
    """TLS and SASL settings. `Security()` is TLS that trusts the system's CA certificates.

    Args:
        tls: Whether connections use TLS.
        ca_file: A PEM file of the CA certificates to trust instead of the system's.
        check_hostname: Whether a broker's certificate must match its host name.
        cert_file: For mutual TLS: the client's PEM certificate.
        key_file: Its private key, if that is not in `cert_file`.
        key_password: The private key's password.
        mechanism: The SASL mechanism, or None for no SASL.
        username: For PLAIN and SCRAM.
        password: For PLAIN and SCRAM.
        token: For OAUTHBEARER: returns a current token. It is called for each new connection, and
            may block.
        extensions: For OAUTHBEARER: SASL extensions (KIP-342), such as Confluent Cloud's
            `logicalCluster`.

    Raises:
        ConfigError: If an argument lacks another that it requires. The files are read, and checked,
            only for a connection.
    """

    tls: bool = True
    ca_file: str | os.PathLike[str] | None = None
    check_hostname: bool = True

    # Mutual TLS. The key may be in the certificate's file.
    cert_file: str | os.PathLike[str] | None = None
    key_file: str | os.PathLike[str] | None = None
    key_password: str | None = field(default=None, repr=False)

    mechanism: Mechanism | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    # For OAUTHBEARER: returns a current token. Called for each new connection; it may block.
    token: Callable[[], str] | None = field(default=None, repr=False)
    # For OAUTHBEARER: SASL extensions (KIP-342), such as Confluent Cloud's logicalCluster.
    extensions: Mapping[str, str] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        if self.mechanism not in (None, *get_args(Mechanism)):
            raise ConfigError(f"mechanism must be one of {', '.join(get_args(Mechanism))}")
        needs_password = self.mechanism not in (None, "OAUTHBEARER")
        if (bool(self.username), bool(self.password)) != (needs_password, needs_password):
            raise ConfigError(
                "username and password go together with a mechanism of "
                "PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512: give all three or none"
            )
        if (self.mechanism == "OAUTHBEARER") != (self.token is not None):
            raise ConfigError("token and mechanism='OAUTHBEARER' go together: give both or neither")
        if self.token is not None and not callable(self.token):
            raise ConfigError("token must be a function that returns the current token")
        if self.extensions is not None:
            self._check_extensions(self.extensions)
        if not self.tls and (self.ca_file or self.cert_file):
            raise ConfigError("ca_file and cert_file need tls=True")
        if (self.key_file or self.key_password) and not self.cert_file:
            raise ConfigError("key_file and key_password need cert_file")

    def _check_extensions(self, extensions: object) -> None:
        if self.mechanism != "OAUTHBEARER":
            raise ConfigError("extensions need mechanism='OAUTHBEARER'")
        if not isinstance(extensions, Mapping):
            raise ConfigError("extensions must be a mapping of names to strings")
        # The grammar of RFC 7628. Anything else could add fields to the SASL message.
        for name, value in extensions.items():
            if not (isinstance(name, str) and re.fullmatch("[A-Za-z]+", name)) or name == "auth":
                raise ConfigError(f"extension name {name!r} must be ASCII letters, and not 'auth'")
            if not (isinstance(value, str) and re.fullmatch(r"[ -~\t\r\n]+", value)):
                raise ConfigError(f"extension {name!r} must be a non-empty, printable ASCII string")

    def ssl_context(self) -> ssl.SSLContext | None:
        """Reads the files. Raises `ConfigError` if one is unusable."""
        if not self.tls:
            return None
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise ConfigError(f"Cannot load ca_file {self.ca_file}: {error}") from error
        context.check_hostname = self.check_hostname
        if self.cert_file:
            try:
                # Given no password at all, OpenSSL would prompt for one.
                context.load_cert_chain(self.cert_file, self.key_file, self.key_password or "")
            except OSError as error:
                raise ConfigError(
                    f"Cannot load cert_file {self.cert_file} and its key: {error}. "
                    "Check the paths, that both are PEM, and key_password."
                ) from error
        return context
