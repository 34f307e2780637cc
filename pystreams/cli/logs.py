"""Logs go to standard error, as plain lines or as JSON."""

import json
import logging
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from functools import wraps
from typing import Any

import click

Command = Callable[..., None]


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            # Looked up each time: the progress display replaces sys.stderr.
            sys.stderr.write(self.format(record) + "\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)


class _PlainFormatter(logging.Formatter):
    shows_time = False

    def format(self, record: logging.LogRecord) -> str:
        time = f"{_format_time(record)} " if self.shows_time else ""
        level = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        return time + level + super().format(record)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": _format_time(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


handler = _StderrHandler()


def log_options(command: Command) -> Command:
    @click.option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
        default="info",
        envvar="PYSTREAMS_LOG_LEVEL",
        help="debug also shows tracebacks.",
    )
    @click.option(
        "--log-format",
        type=click.Choice(["plain", "json"]),
        default="plain",
        envvar="PYSTREAMS_LOG_FORMAT",
    )
    @wraps(command)
    def with_logs(log_level: str, log_format: str, **options: Any) -> None:
        handler.setFormatter(_JsonFormatter() if log_format == "json" else _PlainFormatter())
        logging.basicConfig(level=log_level.upper(), handlers=[handler])
        # These libraries log URLs, and at debug level, request bodies.
        for library in ("aiokafka", "boto3", "botocore", "httpcore", "httpx", "urllib3"):
            logging.getLogger(library).setLevel(max(logging.WARNING, logging.root.level))
        command(**options)

    return with_logs


def enable_timestamps() -> None:
    if isinstance(handler.formatter, _PlainFormatter):
        handler.formatter.shows_time = True


def is_interactive() -> bool:
    is_plain = isinstance(handler.formatter, _PlainFormatter)
    return is_plain and sys.stderr.isatty() and logging.root.isEnabledFor(logging.INFO)


def _format_time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
