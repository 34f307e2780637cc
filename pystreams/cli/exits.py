"""How the command ends: an exit code, and a short message in place of a traceback."""

import logging
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path

import click

from pystreams import errors

log = logging.getLogger("pystreams")


class Exit(IntEnum):
    FAILED = 1
    USAGE = 2
    APP = 3
    DATA = 4
    UNAVAILABLE = 5
    ACCESS = 6
    REFUSED = 7
    LAGGING = 8
    INTERRUPTED = 130
    PIPE_CLOSED = 141


class CommandError(Exception):
    def __init__(self, code: Exit, message: str) -> None:
        super().__init__(message)
        self.code = code


_CODES: dict[type[Exception], Exit] = {
    errors.ApplicationRunningError: Exit.REFUSED,
    errors.ConfigError: Exit.USAGE,
    errors.TopologyError: Exit.APP,
    errors.MissingTopicError: Exit.APP,
    errors.ProcessingError: Exit.DATA,
    errors.SerializationError: Exit.DATA,
    errors.RecordTooLargeError: Exit.DATA,
    errors.OffsetError: Exit.DATA,
    errors.UnavailableError: Exit.UNAVAILABLE,
    errors.AccessError: Exit.ACCESS,
}
_URL_PASSWORD = re.compile(r"(://[^\s:/]*:)\S*@")  # a quoted line of code may have one
_LIBRARY_PATH_PREFIXES = (
    str(Path(errors.__file__).parent) + os.sep,
    "<",  # frozen and generated code
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
)


@contextmanager
def report_errors() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except click.ClickException, click.exceptions.Exit:
        raise
    except KeyboardInterrupt, click.Abort:
        sys.exit(Exit.INTERRUPTED)
    except BrokenPipeError:
        # Python flushes once more as it ends.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(Exit.PIPE_CLOSED)
    except Exception as error:
        log.error("%s", format_error(error), exc_info=log.isEnabledFor(logging.DEBUG))
        exit_codes = (code for error_type, code in _CODES.items() if isinstance(error, error_type))
        sys.exit(error.code if isinstance(error, CommandError) else next(exit_codes, Exit.FAILED))


def format_error(error: Exception) -> str:
    if isinstance(error, CommandError | errors.ProcessingError):
        return str(error)
    if isinstance(error, SyntaxError):
        *location, message = traceback.format_exception_only(error)
        return (message + "".join(location)).rstrip()
    frames = traceback.extract_tb(error.__traceback__)
    user_frames = [
        frame for frame in frames if not frame.filename.startswith(_LIBRARY_PATH_PREFIXES)
    ]
    location = traceback.format_list(user_frames[-1:])
    if isinstance(error, errors.StreamsError):
        message = str(error)
    elif isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}"
    else:
        hint = "" if user_frames else " (--log-level debug shows the traceback)"
        message = f"{type(error).__name__}: {error}{hint}"
    return _URL_PASSWORD.sub(r"\1***@", "".join([f"{message}\n", *location]).rstrip())
