"""Settings from a Kafka client's properties, in Java's or librdkafka's names."""

import logging
import re
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from pystreams.client_properties.parser import Properties, parse_properties
from pystreams.client_properties.security import take_security_fields
from pystreams.errors import ConfigError
from pystreams.security import Security

log = logging.getLogger(__name__)

ClientProperties = str | Path | Mapping[str, Any] | None

_MAX_FILE_BYTES = 1 << 20
_REGISTRY_NAME = re.compile(r"(schema\.registry|basic\.auth|bearer\.auth)\.")
_TIMEOUTS = {
    "session.timeout.ms": "session_timeout",
    "transaction.timeout.ms": "transaction_timeout",
}


def expand_client_properties(
    settings: Mapping[str, Any], **security_overrides: Any
) -> dict[str, Any]:
    """Replace `client_properties` in `settings` with the settings that it gives, except those
    that `settings` has. `security_overrides` replace fields of its `Security`.

    Raises `ConfigError`, whose message has names but no values of properties.
    """
    explicit = dict(settings)
    source = explicit.pop("client_properties", None)
    if source is None:
        return explicit
    properties = _load_properties(source)
    derived = _take_settings(properties)
    registry_names = [name for name in properties.names if _REGISTRY_NAME.match(name)]
    properties.discard(registry_names)
    if explicit.get("security") is None:
        fields = take_security_fields(properties)
        try:
            if fields is not None or security_overrides:
                derived["security"] = Security(**(fields or {}) | security_overrides)
        except ConfigError as error:
            raise ConfigError(f"{properties.label}: {error}") from None
    if registry_names:
        log.warning(
            "%s: not applied: %s. Give the registry's URL and credentials to the serdes",
            properties.label,
            ", ".join(registry_names),
        )
    if properties.names:
        log.info("%s: ignored: %s", properties.label, ", ".join(properties.names))
    return explicit | {n: value for n, value in derived.items() if explicit.get(n) is None}


def _load_properties(source: object) -> Properties:
    if isinstance(source, Mapping):
        values = {
            str(name).lower(): str(value).lower() if isinstance(value, bool) else str(value)
            for name, value in source.items()
            if value is not None
        }
        return Properties("client_properties", values)
    if not isinstance(source, str | Path) or re.search(r"[\n=].*=|\n", str(source)):
        # The value is omitted, since it may be a file's text.
        raise ConfigError("client_properties must be the path of a properties file, or a mapping")
    try:
        with open(Path(source).expanduser(), encoding="utf-8-sig") as file:
            text = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read client_properties {source}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{source} is not UTF-8 text: save it as UTF-8") from None
    if len(text) > _MAX_FILE_BYTES:
        raise ConfigError(f"{source} is above 1 MiB, so it is no properties file")
    return parse_properties(str(source), text)


def _take_settings(properties: Properties) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "client_id": properties.take("client.id"),
        "client_rack": properties.take("client.rack"),
    }
    if servers := properties.take("bootstrap.servers", "metadata.broker.list"):
        # Both clients ignore a listener name before each address.
        settings["bootstrap_servers"] = re.sub(r"\w+://", "", servers)
    if (codec := properties.take("compression.type", "compression.codec")) != "none":
        settings["compression"] = codec
    for name, setting in _TIMEOUTS.items():
        if (text := properties.take(name)) is not None:
            if not re.fullmatch("[0-9]{1,10}", text):
                raise properties.create_error(f"{name} must be a number of milliseconds")
            settings[setting] = timedelta(milliseconds=int(text))
    return {name: value for name, value in settings.items() if value}
