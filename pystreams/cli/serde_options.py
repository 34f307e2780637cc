"""The serdes of `produce` and `consume`: named by flags, or taken from an app."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple

import click

from pystreams import serdes
from pystreams.cli.loading import load
from pystreams.cli.logs import Command
from pystreams.config import DeadLetter
from pystreams.operators.source_sink import RoutingSink, Sink, Source
from pystreams.partitioning import Partitioner
from pystreams.serdes import Serde
from pystreams.state.spec import DEFAULT_KEY_SERDE, DEFAULT_VALUE_SERDE

_SERDES_BY_NAME: dict[str, Callable[[], Serde]] = {
    name.lower(): getattr(serdes, name)
    for name in "String Json Bytes Short Int Long Float Double Boolean Uuid".split()  # noqa: SIM905
}


class TopicSerdes(NamedTuple):
    keys: Serde
    values: Serde
    partitioner: Partitioner | None = None


class SerdeOptions:
    def __init__(
        self, app: str | None, key_serde: str | None, value_serde: str | None, registry: str | None
    ) -> None:
        with redirect_stdout(sys.stderr):
            self._loaded = load(app) if app else None
        self.config = self._loaded.config if self._loaded else None
        self._keys, self._values = (
            _create_serde(key_serde, registry),
            _create_serde(value_serde, registry),
        )

    def get_serdes(self, topic: str) -> TopicSerdes:
        keys, values, partitioner = self._get_app_serdes(topic)
        return TopicSerdes(self._keys or keys, self._values or values, partitioner)

    def _get_app_serdes(self, topic: str) -> TopicSerdes:
        if self._loaded is None:
            return TopicSerdes(DEFAULT_KEY_SERDE, DEFAULT_VALUE_SERDE)
        if self.config and self.config.on_error == DeadLetter(topic):
            return TopicSerdes(serdes.Bytes(), serdes.Bytes())
        plan = self._loaded.plan
        endpoints: list[Source | Sink | RoutingSink] = [
            *(s for s in plan.sources.values() if not s.internal and s.reads(topic)),
            *(s for s in plan.sinks.values() if not s.internal and s.topic == topic),
            *(node.operator for node in plan.order if isinstance(node.operator, RoutingSink)),
        ]
        if not endpoints:
            raise click.UsageError(f"the app neither reads nor writes topic {topic!r}")
        return TopicSerdes(
            endpoints[0].key_serde, endpoints[0].value_serde, endpoints[0].partitioner
        )


def serde_options(command: Command) -> Command:
    names = f"{', '.join(_SERDES_BY_NAME)}, avro, or an .avsc or .avdl file"

    @click.option(
        "--app", metavar="APP", help="Use this app's serdes for the topic, and its settings."
    )
    @click.option("--key-serde", metavar="SERDE", help=f"{names}. [default: string]")
    @click.option("--value-serde", metavar="SERDE", help="The same. [default: json]")
    @click.option("--registry", metavar="URL", envvar="PYSTREAMS_REGISTRY", help="For Avro.")
    @wraps(command)
    def with_serdes(**options: Any) -> None:
        arguments = (options.pop(name) for name in ("app", "key_serde", "value_serde", "registry"))
        command(serde_options=SerdeOptions(*arguments), **options)

    return with_serdes


def _create_serde(name: str | None, registry: str | None) -> Serde | None:
    if name is None:
        return None
    if name.lower() in _SERDES_BY_NAME:
        return _SERDES_BY_NAME[name.lower()]()
    is_file = Path(name).suffix in (".avsc", ".avdl")
    if not is_file and name.lower() != "avro":
        raise click.UsageError(
            f"{name!r} is no serde: use {', '.join(_SERDES_BY_NAME)}, avro or FILE.avsc"
        )
    if registry is None:
        raise click.UsageError("Avro needs --registry, or PYSTREAMS_REGISTRY")
    return serdes.Avro(Path(name) if is_file else None, registry=registry)
