"""The fields of `Config` and `Security` as flags and `PYSTREAMS_*` variables."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from datetime import UTC, datetime, timedelta
from functools import partial, wraps
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

import click

from pystreams.cli.logs import Command
from pystreams.client_properties import ClientProperties, expand_client_properties
from pystreams.config import Config, DeadLetter, OnError, StartFrom, StopAt
from pystreams.durations import is_instant
from pystreams.errors import AccessError, ConfigError
from pystreams.security import Security

_HELP = {
    "start_from": "Where streams without committed offsets start.",
    "stop_at": "Exit once all input before this is processed.",
    "close_windows": "At --stop-at, close all windows for good.",
    "application_id": "Names the app's consumer group, internal topics and state directory.",
    "bootstrap_servers": "Brokers, as host:port,host:port.",
    "client_properties": "A Kafka client's properties file, for Java or librdkafka.",
    "state_dir": "Where local state is kept.",
    "workers": "How many processes share this instance's tasks.",
    "on_error": "fail, skip, or dead-letter:TOPIC.",
    "tracing": "Create OpenTelemetry spans.",
    "tls": "On, once any of the following is given.",
}
_SHORT_FLAGS = {"bootstrap_servers": ["-b"]}
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_SECRETS = [field.name for field in fields(Security) if not field.repr]
_NOT_OPTIONS = ("security", "lifespan")
_REQUIRED = ("application_id", "bootstrap_servers")


class Overrides(NamedTuple):
    """Settings from flags and variables. Flags override variables, and both override the app's."""

    config: dict[str, Any]
    security: dict[str, Any]

    def apply_to(self, app_config: Config | None, **fallbacks: Any) -> dict[str, Any]:
        settings = (
            {f.name: getattr(app_config, f.name) for f in fields(Config)}
            if app_config
            else fallbacks
        )
        settings |= expand_client_properties(self.config, **self.security)
        if self.security and "client_properties" not in self.config:
            settings["security"] = replace(settings.get("security") or Security(), **self.security)
        for name in _REQUIRED:
            if name not in settings:
                raise click.UsageError(f"give {_to_flag(name)}, or set {_to_variable(name)}")
        return settings

    def resolve(self, app_config: Config | None, **fallbacks: Any) -> Config:
        return Config.of(**self.apply_to(app_config, **fallbacks))


def setting_options(*names: str) -> Callable[[Command], Command]:
    """Adds these fields of `Config`, or all, and those of `Security`. Passes on `overrides`."""
    config_fields = [
        f for f in fields(Config) if f.name not in _NOT_OPTIONS and (f.name in names or not names)
    ]
    security_fields = [field for field in fields(Security) if field.name not in _SECRETS]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_overrides(**options: Any) -> None:
            config, security = (
                {f.name: value for f in group if (value := options.pop(f.name)) is not None}
                for group in (config_fields, security_fields)
            )
            for name in _SECRETS:
                if (secret := _resolve_secret(name, options.pop(f"{name}_file"))) is not None:
                    security[name] = secret
            command(overrides=Overrides(config, security), **options)

        decorators = [
            _create_option(field.name, field.type, field.default) for field in config_fields
        ]
        decorators += [_create_option(field.name, field.type, None) for field in security_fields]
        decorators += map(_create_secret_option, _SECRETS)
        for decorator in reversed(decorators):
            decorator(with_overrides)
        return with_overrides

    return decorate


def _create_option(name: str, annotation: Any, default: Any) -> Callable[[Command], Command]:
    flag = f"{_to_flag(name)}/{_to_flag(f'no_{name}')}" if annotation is bool else _to_flag(name)
    parser, metavar = _get_parser(annotation)
    default_text = _format_duration(default) if isinstance(default, timedelta) else default
    note = f"[default: {default_text}]" if isinstance(default_text, str | int | float) else ""
    return click.option(
        flag,
        *_SHORT_FLAGS.get(name, ()),
        type=parser,
        metavar=metavar,
        default=None,
        envvar=_to_variable(name),
        help=f"{_HELP.get(name, '')} {note}".strip(),
    )


def _get_parser(annotation: Any) -> tuple[Any, str | None]:
    if annotation == OnError:
        return _parse_error_policy, "POLICY"
    if annotation == StartFrom:
        return lambda text: _parse_time(("earliest", "latest"), text), "earliest|latest|TIME"
    if annotation == StopAt:
        return lambda text: _parse_time(("end",), text), "end|TIME"
    if annotation == ClientProperties:
        return str, "FILE"
    if annotation is timedelta:
        return _parse_duration, "DURATION"
    if annotation == Mapping[str, str] | None:
        return _parse_mapping, "NAME=VALUE,..."
    for part in (annotation, *get_args(annotation)):
        if get_origin(part) is Literal:
            return click.Choice(get_args(part)), None
        if part in (bool, int, float, str):
            return part, None
    return str, None


def _parse_time(names: tuple[str, ...], text: str) -> str | datetime:
    if text in names:
        return text
    with suppress(ValueError, OverflowError, OSError):
        if text.isdecimal() and len(text) > 10:  # fewer digits may be seconds, or a date
            return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=int(text))
        if is_instant(time := datetime.fromisoformat(text)):
            return time
    raise ValueError(
        f"{text!r} is not {', '.join(names)}, epoch milliseconds, or a time with its zone such as "
        "2026-03-01T00:00Z or 2026-03-01T00:00+01:00"
    )


def _parse_mapping(text: str) -> dict[str, str]:
    entries = [entry.strip().partition("=") for entry in text.split(",")]
    if not all(separator for _, separator, _ in entries):
        raise ValueError(f"{text!r} must have the form name=value,name=value")
    return {name: value for name, _, value in entries}


def _parse_duration(text: str) -> timedelta:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h|d)", text)
    if match is None:
        raise ValueError(f"{text!r} is no duration: write it as 100ms, 30s, 5m, 2h or 7d")
    return timedelta(seconds=float(match[1]) * _UNITS[match[2]])


def _format_duration(duration: timedelta) -> str:
    units = {name: timedelta(seconds=seconds) for name, seconds in reversed(_UNITS.items())}
    return next(f"{duration // unit}{name}" for name, unit in units.items() if not duration % unit)


def _parse_error_policy(text: str) -> str | DeadLetter:
    if text.startswith("dead-letter:"):
        return DeadLetter(text.partition(":")[2])
    if text not in ("fail", "skip"):
        raise ValueError(f"{text!r} is not fail, skip or dead-letter:TOPIC")
    return text


def _create_secret_option(name: str) -> Callable[[Command], Command]:
    """No flag takes the secret itself, since any user of a machine can list its commands."""
    return click.option(
        _to_flag(f"{name}_file"),
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        envvar=_to_variable(f"{name}_file"),
        help=f"Or set {_to_variable(name)}.",
    )


def _resolve_secret(name: str, file: Path | None) -> str | Callable[[], str] | None:
    text = os.environ.get(_to_variable(name)) or None
    if name != "token":
        return _read_secret_file(ConfigError, file) if file else text
    if file:  # tokens expire, so each connection reads it again
        return partial(_read_secret_file, AccessError, file)
    return None if text is None else lambda: text


def _read_secret_file(error_type: type[Exception], file: Path) -> str:
    try:
        return file.read_text("utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeError) as error:
        raise error_type(f"cannot read {file} as text ({type(error).__name__})") from None


def _to_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _to_variable(name: str) -> str:
    return f"PYSTREAMS_{name.upper()}"
