"""Finds the topology in `app.py`, `app.py:name`, `module` or `module:name`."""

import importlib
import importlib.machinery
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

from pystreams.cli.exits import CommandError, Exit, format_error
from pystreams.config import Config
from pystreams.dsl.builder import StreamsBuilder
from pystreams.runtime.kafka_streams import KafkaStreams
from pystreams.topology.plan import Plan
from pystreams.topology.topology import Topology

_DEFAULT_NAMES = ("app", "topology", "builder")
_APP_TYPES = (KafkaStreams, Topology, StreamsBuilder)


class LoadedApp(NamedTuple):
    topology: Topology
    plan: Plan
    app: KafkaStreams | None

    @property
    def config(self) -> Config | None:
        return self.app.config if self.app else None


class _ImportInterrupted(BaseException):
    """Ends the import of a file that runs its app without checking whether it is `__main__`."""


def load(target: str) -> LoadedApp:
    module_path, _, name = target.rpartition(":")
    if not (module_path and name.isidentifier()):
        module_path, name = target, ""
    try:
        with _intercept_run():
            found = _find_app(_import_module(module_path), module_path, name)
    except _ImportInterrupted as started:
        found = started.args[0]
    except CommandError, BrokenPipeError:
        raise
    except SystemExit:
        raise CommandError(
            Exit.APP,
            f"{module_path} exits as it is imported: "
            'put its script under `if __name__ == "__main__":`',
        ) from None
    except Exception as error:
        raise CommandError(Exit.APP, f"cannot load {target}: {format_error(error)}") from error
    app = found if isinstance(found, KafkaStreams) else None
    topology = app.topology if app else found
    plan = Plan(topology.graph)
    if not plan.sources:
        raise CommandError(Exit.APP, f"{target} reads no topic: add builder.stream(...)")
    return LoadedApp(topology, plan, app)


def _import_module(module_path: str) -> ModuleType:
    path = Path(module_path)
    if not (path.is_file() or path.suffix == ".py" or len(path.parts) > 1):
        sys.path.insert(0, str(Path.cwd()))
        return importlib.import_module(module_path)
    if not path.is_file():
        raise CommandError(Exit.USAGE, f"there is no file {module_path}")
    path = path.resolve()
    sys.path.insert(0, str(path.parent))
    # Under its own name, a file that its sibling modules import is not run twice.
    name = f"_app_{path.stem}" if path.stem in sys.modules else path.stem
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _find_app(module: ModuleType, module_path: str, name: str) -> Any:
    values = vars(module)
    if name:
        candidates = [values[name]() if inspect.isfunction(values.get(name)) else values.get(name)]
    else:
        candidates = [values.get(default_name) for default_name in _DEFAULT_NAMES]
    for found in candidates:
        if isinstance(found, _APP_TYPES):
            return found.build() if isinstance(found, StreamsBuilder) else found
    others = [other for other, value in values.items() if isinstance(value, _APP_TYPES)]
    hint = f"try {module_path}:{others[0]}" if others else "add `topology = builder.build()`"
    expected = f"`{name}`" if name else "`app` or `topology`"
    raise CommandError(
        Exit.APP, f"{module_path} has no KafkaStreams or Topology named {expected}: {hint}"
    )


@contextmanager
def _intercept_run() -> Iterator[None]:
    """Loading must never start the app: `describe` would then process production's input."""

    def stop_importing(app: KafkaStreams) -> NoReturn:
        raise _ImportInterrupted(app)

    originals = {name: getattr(KafkaStreams, name) for name in ("run", "__aenter__")}
    for name in originals:
        setattr(KafkaStreams, name, stop_importing)
    try:
        yield
    finally:
        for name, original in originals.items():
            setattr(KafkaStreams, name, original)
