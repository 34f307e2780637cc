"""Connection handling for the commands that query a cluster."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import timedelta

from pystreams.cli.settings import Overrides
from pystreams.config import Config
from pystreams.runtime.process.runner import connect
from pystreams.transport.protocol import Transport

CONNECTION_SETTINGS = ("bootstrap_servers", "client_properties", "client_id", "outage_timeout")
# Shorter than the default of an app, because a command runs interactively or in a script.
_DEFAULT_OUTAGE_TIMEOUT = timedelta(seconds=30)


def resolve_client_config(
    overrides: Overrides, app_config: Config | None, **fallbacks: str
) -> Config:
    config = overrides.resolve(app_config, **fallbacks)
    return replace(
        config, outage_timeout=overrides.config.get("outage_timeout", _DEFAULT_OUTAGE_TIMEOUT)
    )


@contextmanager
def open_transport(config: Config) -> Iterator[Transport]:
    with closing(connect(config)) as transport:
        yield transport
