"""Imports that happen on first use: a package's exports, and the libraries of the extras."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from pystreams.errors import ConfigError


def create_lazy_exports(
    package: str, modules_by_name: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return the `__getattr__` and `__dir__` of `package`. `modules_by_name` maps each export to
    the submodule that defines it, or to itself if it is a submodule."""
    namespace = vars(sys.modules[package])

    def import_export(name: str) -> Any:
        if name not in modules_by_name:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = import_module(f"{package}.{modules_by_name[name]}")
        namespace[name] = module if modules_by_name[name] == name else getattr(module, name)
        return namespace[name]

    return import_export, lambda: sorted({*namespace, *modules_by_name})


def import_extra(module: str, extra: str) -> ModuleType:
    """Return `module`, or raise `ConfigError` that names the `extra` that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ConfigError(f"{module} is missing; install pystreams' `{extra}` extra") from error
