"""Connections to a database, and what its errors mean. No message includes the password."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any
from weakref import WeakValueDictionary, finalize

import sqlalchemy
from sqlalchemy import URL, Connection, exc, func, select

from pystreams.errors import AccessError, ConfigError, UnavailableError
from pystreams.sinks.base import ForeignKeyError
from pystreams.sinks.sql.statements import STATEMENTS_BY_BACKEND

_POOL_SIZE = 4
_CONNECT_TIMEOUT_SECONDS = 10
_MAX_TRANSACTION_SECONDS = 60
_MAX_MESSAGE_LENGTH = 1000
_SECRET_PARAMETERS = ("password", "secret", "token")


class RowRefusedError(ValueError):
    """The database refused a row, as for a constraint or a value out of range."""


# By prefix of the SQLSTATE or of SQLite's error name. The first match applies.
_ERROR_TYPES: dict[type[Exception], tuple[str, ...]] = {
    AccessError: ("28", "42501", "SQLITE_AUTH", "SQLITE_PERM", "SQLITE_READONLY"),
    ForeignKeyError: ("23503", "23001", "SQLITE_CONSTRAINT_FOREIGNKEY"),
    RowRefusedError: ("21", "22", "23", "44", "54", "P0"),
    UnavailableError: (
        *("08", "25", "40", "53", "55", "57", "58"),
        *("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_PROTOCOL"),
    ),
}
# libpq reports no SQLSTATE for a failed connection attempt.
_CONNECT_ERROR_TYPES: dict[str, type[Exception]] = {
    "authentication failed": AccessError,
    "no password supplied": AccessError,
    "pg_hba.conf": AccessError,
    "permission denied for database": AccessError,
    "does not exist": ConfigError,
}


class DatabaseUrl:
    """A parsed SQLAlchemy URL. Raises `ConfigError` if it is invalid or its driver is missing."""

    def __init__(self, url: str | URL) -> None:
        try:
            parsed = sqlalchemy.make_url(url)
        except exc.ArgumentError, ValueError:  # their messages may quote the password
            raise ConfigError(
                "url must be a SQLAlchemy URL, such as postgresql://user:password@host/database"
            ) from None
        self.backend = parsed.get_backend_name()
        if self.backend not in STATEMENTS_BY_BACKEND:
            raise ConfigError(
                f"to_sql writes to postgresql:// and sqlite:// URLs, not {self.backend}://: "
                "for another database, implement a Sink"
            )
        parts = (parsed.host, parsed.database, *parsed.query)
        if self.backend != "sqlite" and any("@" in (part or "") for part in parts):
            raise ConfigError("url has an '@' after its password: write one within it as %40")
        self._url = parsed
        self._label = URL.create(
            self.backend, host=parsed.host, port=parsed.port, database=parsed.database
        ).render_as_string()
        self._secrets = [str(parsed.password)] if parsed.password else []
        for name, values in parsed.normalized_query.items():
            if any(part in name.lower() for part in _SECRET_PARAMETERS):
                self._secrets += filter(None, values)
        try:
            dialect = parsed.get_dialect()
            dialect.import_dbapi()
        except (ImportError, exc.NoSuchModuleError) as error:
            raise ConfigError(
                f"the driver for {parsed.drivername!r} is missing ({error}): install it. "
                "pystreams' `postgresql` extra has psycopg, for postgresql:// URLs"
            ) from None
        if dialect.is_async:
            raise ConfigError(
                f"{parsed.drivername!r} is an asyncio driver: use {self.backend}:// instead"
            )

    def __repr__(self) -> str:
        return self._label

    def open_database(self) -> Database:
        """Return the process's connection pool for this URL. It closes with its last reference."""
        with _databases_lock:
            database = _databases.get(self._url) or Database(self, self._create_engine())
            _databases[self._url] = database
            return database

    def remove_secrets(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text

    def _create_engine(self) -> sqlalchemy.Engine:
        url = self._url
        options: dict[str, Any] = {}
        if self.backend == "sqlite":
            options = {"json_serializer": lambda raw: bytes(raw).decode()}
        elif url.get_driver_name().startswith("psycopg"):
            defaults = {"connect_timeout": str(_CONNECT_TIMEOUT_SECONDS)}
            defaults["tcp_user_timeout"] = str(1000 * _MAX_TRANSACTION_SECONDS)
            url = url.set(query={**defaults, **url.query})
        return sqlalchemy.create_engine(
            url,
            poolclass=sqlalchemy.QueuePool,
            pool_size=1 if self.backend == "sqlite" else _POOL_SIZE,  # SQLite has one writer
            max_overflow=0,
            pool_timeout=_MAX_TRANSACTION_SECONDS,
            pool_pre_ping=True,
            hide_parameters=True,
            **options,
        )


class Database:
    """A connection pool that all partitions share."""

    def __init__(self, url: DatabaseUrl, engine: sqlalchemy.Engine) -> None:
        self._url = url
        self._engine = engine
        finalize(self, engine.dispose)

    @contextmanager
    def begin(self, idle_timeout: timedelta) -> Iterator[Connection]:
        """Run a transaction. Raises `RowRefusedError`, `ForeignKeyError`, `UnavailableError`,
        `AccessError` or `ConfigError` in place of SQLAlchemy's errors."""
        try:
            with self._engine.begin() as connection:
                if self._url.backend == "postgresql":
                    _set_timeouts(connection, idle_timeout)
                yield connection
        except exc.SQLAlchemyError as error:
            cause = getattr(error, "orig", None) or error
            message = self._url.remove_secrets(" ".join(str(cause).split()))[:_MAX_MESSAGE_LENGTH]
            raise _classify_error(error, message)(f"{self._url}: {message}") from None


_databases = WeakValueDictionary[URL, Database]()
_databases_lock = threading.Lock()


def _set_timeouts(connection: Connection, idle_timeout: timedelta) -> None:
    """The server ends the transaction of a suspended worker, whose locks block its successor."""
    has_transaction_timeout = (connection.dialect.server_version_info or ()) >= (17,)
    total_timeout = "transaction_timeout" if has_transaction_timeout else "statement_timeout"
    settings = {
        "idle_in_transaction_session_timeout": str(idle_timeout // timedelta(milliseconds=1)),
        total_timeout: f"{_MAX_TRANSACTION_SECONDS}s",
    }
    connection.execute(select(*(func.set_config(*each, True) for each in settings.items())))


def _classify_error(error: exc.SQLAlchemyError, message: str) -> type[Exception]:
    """An error that is not known to be caused by a row never rejects one."""
    if not isinstance(error, exc.StatementError):
        is_outage = isinstance(error, exc.TimeoutError | exc.DisconnectionError)
        return UnavailableError if is_outage else ConfigError
    if not isinstance(error, exc.DBAPIError):  # a value could not be bound
        return RowRefusedError
    if error.connection_invalidated:
        return UnavailableError
    attributes = ("sqlstate", "pgcode", "sqlite_errorname")
    code = next(filter(None, (getattr(error.orig, name, None) for name in attributes)), "")
    for error_type, prefixes in _ERROR_TYPES.items():
        if code.startswith(prefixes):
            return error_type
    if isinstance(error, exc.IntegrityError | exc.DataError):
        return RowRefusedError
    if code or not isinstance(error, exc.OperationalError):
        return ConfigError
    matches = (error_type for text, error_type in _CONNECT_ERROR_TYPES.items() if text in message)
    return next(matches, UnavailableError)
