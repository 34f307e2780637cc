"""A client of Confluent's Schema Registry API."""

import re
import ssl
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any
from urllib.parse import quote
from uuid import UUID

import msgspec

from pystreams.errors import AccessError, ConfigError, StreamsError
from pystreams.serdes.registry.base import (
    Level,
    Reference,
    Registry,
    Rule,
    Schema,
    UnknownSchemaError,
    Version,
    make_incompatibility_error,
)
from pystreams.serdes.registry.http import Reply, Service

_CONTENT_TYPE = "application/vnd.schemaregistry.v1+json"
_MAX_COMPARED_VERSIONS = 10
_NOT_FOUND_CODES = (40401, 40402, 40403, 40408)  # subject, version, schema, subject's level


class _Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class _Rule(msgspec.Struct):
    name: str | None = None
    type: str | None = None
    mode: str | None = None
    disabled: bool | None = None


class _RuleSet(msgspec.Struct, rename="camel"):
    domain_rules: list[_Rule] | None = None
    encoding_rules: list[_Rule] | None = None
    migration_rules: list[_Rule] | None = None

    def unpack(self) -> tuple[Rule, ...]:
        rules = (rule for group in msgspec.structs.astuple(self) for rule in group or ())
        return tuple(
            Rule(r.name or "", r.type or "", r.mode or "") for r in rules if not r.disabled
        )


class _Schema(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_Reference] | None = None
    rule_set: _RuleSet | None = None
    subject: str | None = None

    def unpack(self, requested_subject: str | None = None) -> Schema:
        # A reference without a context is in that of the schema that has it.
        context = _get_context(self.subject) or _get_context(requested_subject)
        references = tuple(
            Reference(
                r.name, r.subject if _get_context(r.subject) else context + r.subject, r.version
            )
            for r in self.references or ()
        )
        rules = self.rule_set.unpack() if self.rule_set else ()
        return Schema(self.schema, self.schema_type or "AVRO", references, rules)


class _Version(_Schema, kw_only=True):
    id: int
    version: int


class _Id(msgspec.Struct):
    id: int


class _CompatibilityResult(msgspec.Struct):
    is_compatible: bool
    messages: list[str] | None = None


class _Config(msgspec.Struct, rename="camel"):
    compatibility_level: Level


class RegistryClient(Registry):
    """A thread-safe client of Confluent's Schema Registry API. It does no I/O until it is used.

    Its methods block, and may raise `UnavailableError` or `AccessError`.

    Args:
        url: The registry's URL, or those of its replicas, separated by commas.
        basic_auth: `(user, password)`.
        token: A bearer token, or a function that returns one, such as `OAuth(...)`.
        ssl_context: For a private CA, or mutual TLS.
        headers: HTTP headers to send with every request.
        timeout: The time limit of a call, with all its retries.
        normalize: Ask the registry to normalize schemas before it compares them.

    Raises:
        ConfigError: If both a token and a password are given.
    """

    def __init__(
        self,
        url: str,
        *,
        basic_auth: tuple[str, str] | None = None,
        token: str | Callable[[], str] | None = None,
        ssl_context: ssl.SSLContext | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: timedelta = timedelta(seconds=3),
        normalize: bool = False,
    ) -> None:
        if token is not None and (basic_auth or "@" in url):
            raise ConfigError("give the registry a user and password, or a token, not both")
        seconds = timeout.total_seconds()
        self._service = Service("schema registry", url.split(","), seconds, ssl_context)
        self._auth = {"auth": tuple(basic_auth)} if basic_auth else {}
        self._token = token
        self._headers = {"Content-Type": _CONTENT_TYPE, **(headers or {})}
        self._query = "?normalize=true" if normalize else ""
        # Ids and numbered versions are immutable, so these caches never expire.
        self._schemas: dict[tuple[int | UUID, str | None], Schema] = {}
        self._versions: dict[tuple[str, int | None], Version] = {}

    def register(self, subject: str, schema: Schema) -> int:
        path = f"/subjects/{_quote_path_segment(subject)}/versions{self._query}"
        reply = self._call("POST", path, _encode_schema(schema))
        if reply.status in (409, 422):
            raise make_incompatibility_error(subject, str(reply))
        return self._parse_reply(reply, _Id).id

    def lookup(self, subject: str, schema: Schema) -> Version | None:
        path = f"/subjects/{_quote_path_segment(subject)}{self._query}"
        if found := self._parse_version(self._call("POST", path, _encode_schema(schema))):
            return found
        # Some registries compare the text. A second id would move keys to other partitions.
        recent = (
            self.version(subject, each)
            for each in self._list_version_numbers(subject)[:_MAX_COMPARED_VERSIONS]
        )
        return next((v for v in recent if v and v.schema.normalize() == schema.normalize()), None)

    def schema(self, id: int | UUID, subject: str | None = None) -> Schema:
        if (id, subject) not in self._schemas:
            self._schemas[id, subject] = self._fetch_schema(id, subject)
        return self._schemas[id, subject]

    def _fetch_schema(self, id: int | UUID, subject: str | None) -> Schema:
        if isinstance(id, UUID):  # unique across contexts
            path, subject = f"/schemas/guids/{id}", None
        else:
            path = f"/schemas/ids/{id}" + (f"?subject={quote(subject, safe='')}" if subject else "")
        reply = self._call("GET", path)
        if reply.status != 404:
            return self._parse_reply(reply, _Schema).unpack(subject)
        # A mirrored topic's ids belong to another subject of the same context.
        if subject and subject != (context := _get_context(subject)):
            return self.schema(id, context or None)
        if not _is_not_found(reply):  # a wrong URL must not be reported as a bad record
            self._parse_reply(self._call("GET", "/schemas/types"), list[str])
        raise UnknownSchemaError(id)

    def version(self, subject: str, number: int | None = None) -> Version | None:
        version = self._versions.get((subject, number))
        if version is None:
            # A schema may refer to a version that has since been soft-deleted.
            version_segment = "latest" if number is None else f"{number:d}?deleted=true"
            path = f"/subjects/{_quote_path_segment(subject)}/versions/{version_segment}"
            if version := self._parse_version(self._call("GET", path)):
                self._versions[subject, version.version] = version
        return version

    def subjects(self) -> list[str]:
        return sorted(self._parse_reply(self._call("GET", "/subjects"), list[str]))

    def incompatibilities(self, subject: str, schema: Schema) -> list[str]:
        # One version at a time, which every registry offers.
        numbers = self._list_version_numbers(subject)
        for number in (
            numbers if self.compatibility(subject).endswith("TRANSITIVE") else numbers[:1]
        ):
            segment = _quote_path_segment(subject)
            path = f"/compatibility/subjects/{segment}/versions/{number}?verbose=true"
            result = self._parse_reply(
                self._call("POST", path, _encode_schema(schema)), _CompatibilityResult
            )
            if not result.is_compatible:
                return result.messages or ["it is incompatible"]
        return []

    def compatibility(self, subject: str | None = None) -> Level:
        reply = self._call("GET", _get_config_path(subject))
        if subject is not None and _is_not_found(reply):
            return self.compatibility()
        return self._parse_reply(reply, _Config).compatibility_level

    def set_compatibility(self, level: Level, subject: str | None = None) -> None:
        reply = self._call("PUT", _get_config_path(subject), {"compatibility": level})
        self._parse_reply(reply, dict[str, Any])

    def __repr__(self) -> str:
        return f"RegistryClient({self._service.urls!r})"

    def _call(self, method: str, path: str, body: object = None) -> Reply:
        headers = self._headers
        if self._token is not None:
            headers = headers | {"Authorization": f"Bearer {_get_token(self._token)}"}
        return self._service.call(method, path, json=body, headers=headers, **self._auth)

    def _list_version_numbers(self, subject: str) -> list[int]:
        """Return the newest first."""
        reply = self._call("GET", f"/subjects/{_quote_path_segment(subject)}/versions")
        return (
            []
            if _is_not_found(reply)
            else sorted(self._parse_reply(reply, list[int]), reverse=True)
        )

    def _parse_version(self, reply: Reply) -> Version | None:
        if _is_not_found(reply):
            return None
        found = self._parse_reply(reply, _Version)
        return Version(found.id, found.version, found.unpack())

    def _parse_reply[T](self, reply: Reply, reply_type: type[T]) -> T:
        try:
            return msgspec.convert(reply.body if reply.status == 200 else None, reply_type)
        except msgspec.ValidationError:
            raise ConfigError(
                f"unexpected reply from {self._service.urls} ({reply}); "
                "check that the URL is the base of a schema registry's Confluent API"
            ) from None


def _get_context(subject: str | None) -> str:
    """Return the ":.context:" that starts a qualified subject, or else an empty string."""
    match = re.match(r":\.[^:]*:", subject or "")
    return match[0] if match else ""


def _get_token(token: str | Callable[[], str]) -> str:
    try:
        return token if isinstance(token, str) else token()
    except StreamsError:
        raise
    except Exception as error:
        raise AccessError(f"the registry's token function raised {type(error).__name__}") from error


def _is_not_found(reply: Reply) -> bool:
    return reply.status == 404 and reply.get("error_code") in _NOT_FOUND_CODES


def _encode_schema(schema: Schema) -> dict[str, Any]:
    body: dict[str, Any] = {"schema": schema.text}
    if schema.type != "AVRO":
        body["schemaType"] = schema.type
    if schema.references:
        body["references"] = [reference._asdict() for reference in schema.references]
    return body


def _quote_path_segment(subject: str) -> str:
    # A segment of dots alone would be taken as a step in the path.
    return quote(subject, safe="") if subject.strip(".") else "%2E" * len(subject)


def _get_config_path(subject: str | None) -> str:
    return "/config" if subject is None else f"/config/{_quote_path_segment(subject)}"
