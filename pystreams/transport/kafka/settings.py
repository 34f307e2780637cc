"""Validated transport settings. Times are in seconds."""

from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit

from pystreams.errors import ConfigError
from pystreams.security import Security
from pystreams.transport.kafka.compression import CODECS


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, kw_only=True)
class Settings:
    bootstrap: list[Address]
    client_id: str
    client_rack: str | None = None
    security: Security | None
    compression: str | None
    replication_factor: int
    max_batch_bytes: int
    connect_timeout: float
    outage_timeout: float
    session_timeout: float
    rebalance_timeout: float
    transaction_timeout: float

    def __post_init__(self) -> None:
        if self.compression not in CODECS:
            raise ConfigError(
                f"compression must be gzip, snappy, lz4, zstd or None, not {self.compression!r}"
            )
        if type(self.max_batch_bytes) is not int or self.max_batch_bytes < 1:
            raise ConfigError(
                f"max_batch_bytes must be a positive int, not {self.max_batch_bytes!r}"
            )

    @property
    def transaction_timeout_ms(self) -> int:
        """A multiple of 10, because `MarkerRepair` stores an outcome in the last digit."""
        return max(to_milliseconds(self.transaction_timeout) // 10, 1) * 10

    @property
    def request_timeout(self) -> float:
        return min(30, self.outage_timeout)

    @property
    def broker_timeout_ms(self) -> int:
        """The timeout_ms of requests: below `request_timeout`, so that the broker responds
        first."""
        return to_milliseconds(self.request_timeout * 0.8)


def to_milliseconds(seconds: float) -> int:
    return min(round(seconds * 1000), 2**31 - 1)


def parse_servers(servers: str) -> list[Address]:
    # The error omits the value: a URL passed by mistake may contain a password.
    problem = ConfigError("bootstrap_servers must look like 'host:9092' or 'one:9092,two:9092'")
    addresses = []
    for server in servers.split(","):
        try:
            url = urlsplit(f"//{server.strip()}")
            port = url.port
        except ValueError:
            raise problem from None
        if not url.hostname or url.path or "@" in server:
            raise problem
        addresses.append(Address(url.hostname, 9092 if port is None else port))
    return addresses
