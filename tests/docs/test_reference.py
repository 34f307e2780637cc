"""Every public name is documented in full and is on the site, and the examples are correct."""

import builtins
import doctest
import inspect
import re
import tomllib
from annotationlib import Format
from contextlib import chdir
from dataclasses import is_dataclass
from pathlib import Path
from typing import get_args, get_type_hints

import griffe
import pytest

import pystreams
from pystreams import config, errors, testing, web

ROOT = Path(__file__).parents[2]
SITE = tomllib.loads((ROOT / "zensical.toml").read_text())["project"]
FILTERS = SITE["plugins"]["mkdocstrings"]["handlers"]["python"]["options"]["filters"]
REFERENCE = "".join(page.read_text() for page in (ROOT / "docs/reference").glob("*.md"))
(PREAMBLE,) = re.findall(r"```python\n(.*?)```", REFERENCE, re.DOTALL)
# Operators return these classes, so the reference omits their constructors.
RETURNED_CLASSES = re.findall(r"(\w+)\n +options: {merge_init_into_class: false}", REFERENCE)


def list_exports():
    yield "pystreams.config.Config", config.Config
    submodules = filter(inspect.ismodule, (getattr(pystreams, name) for name in pystreams.__all__))
    for module in (pystreams, *submodules, testing, web):
        for name in getattr(module, "__all__", None) or filter(is_public, vars(module)):
            yield f"{module.__name__}.{name}", getattr(module, name)


def is_public(name):
    return not any(re.search(pattern.removeprefix("!"), name) for pattern in FILTERS)


def is_routine(member):
    return inspect.isfunction(member) or inspect.ismethod(member) or isinstance(member, property)


def list_definitions():
    """Yield each public class, function, method and property, with its name."""
    for path, export in EXPORTS.items():
        if inspect.isclass(export) or inspect.isfunction(export):
            yield path, export
        if inspect.isclass(export):
            bases = [base for base in export.__mro__ if base.__module__.startswith("pystreams")]
            for name in sorted({name for base in bases for name in vars(base) if is_public(name)}):
                if is_routine(member := getattr(export, name)):
                    yield f"{path}.{name}", member


EXPORTS = dict(list_exports())
DEFINITIONS = dict(list_definitions())


def get_docstring(definition):
    """A method may inherit its docstring, but a class may not."""
    if inspect.isclass(definition):
        return inspect.cleandoc(definition.__doc__ or "")
    return inspect.getdoc(definition) or ""


def list_entries(definition, *kinds):
    sections = griffe.Docstring(get_docstring(definition)).parse("google", warnings=False)
    return [entry for section in sections if section.kind in kinds for entry in section.value]


def list_parameters(definition):
    if isinstance(definition, property) or definition.__name__ in RETURNED_CLASSES:
        return set()
    if inspect.isclass(definition):
        if fields := getattr(definition, "_fields", getattr(definition, "__struct_fields__", ())):
            return set(fields)
        definition = vars(definition).get("__init__")
        if not inspect.isfunction(definition) or definition.__name__ != "__init__":
            return set()  # it inherits its constructor, or is a protocol
    return set(inspect.signature(definition, annotation_format=Format.STRING).parameters) - {"self"}


def is_operator(path, definition):
    return inspect.isfunction(definition) and re.search(
        r"\.(aggregations|StreamsBuilder|\w*K(Grouped)?(Stream|Table))\.", path
    )


def test_every_public_name_has_a_docstring():
    assert "pystreams.WindowedKStream.late_records" in DEFINITIONS
    generated = {
        path
        for path, definition in DEFINITIONS.items()
        if (is_dataclass(definition) or hasattr(definition, "_fields"))
        and get_docstring(definition).startswith(f"{definition.__name__}(")
    }
    missing = {path for path, definition in DEFINITIONS.items() if not get_docstring(definition)}
    assert missing | generated == set()


def test_docstrings_list_exactly_the_parameters():
    mismatches = {}
    for path, definition in DEFINITIONS.items():
        expected = list_parameters(definition)
        documented = {entry.name.lstrip("*") for entry in list_entries(definition, "parameters")}
        attributes = {entry.name for entry in list_entries(definition, "attributes")}
        if difference := (documented | (attributes & expected)) ^ expected:
            mismatches[path] = difference
    assert mismatches == {}


def test_docstrings_name_every_unpacked_option():
    missing = set()
    for path, definition in DEFINITIONS.items():
        function = definition.__init__ if inspect.isclass(definition) else definition
        if inspect.isfunction(function) and "**options" in get_docstring(definition):
            (options,) = get_args(function.__annotations__["options"])
            names = {*get_type_hints(options)} - {*re.findall(r"`(\w+)", get_docstring(definition))}
            missing |= {f"{path}({name}=)" for name in names}
    assert missing == set()


def test_documented_exceptions_exist():
    entries = [entry for each in DEFINITIONS.values() for entry in list_entries(each, "raises")]
    names = {entry.annotation for entry in entries}
    assert "TopologyError" in names
    assert names - {*vars(errors), *vars(builtins)} == set()


def test_every_operator_has_an_example():
    operators = {path: each for path, each in DEFINITIONS.items() if is_operator(path, each)}
    assert "pystreams.KGroupedTable.reduce" in operators
    assert [path for path, each in operators.items() if not list_entries(each, "examples")] == []


@pytest.mark.parametrize(
    "path", [path for path, each in DEFINITIONS.items() if ">>>" in get_docstring(each)]
)
def test_example_prints_the_documented_output(path, tmp_path):
    namespace = {}
    exec(PREAMBLE, namespace)
    docstring = get_docstring(DEFINITIONS[path])
    example = doctest.DocTestParser().get_doctest(docstring, namespace, path, None, None)
    report = []
    with chdir(tmp_path):
        results = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert results.attempted and not results.failed, "".join(report)


def test_every_export_is_in_the_reference():
    listed = set(re.findall(r"^::: (\S+)", REFERENCE, re.MULTILINE))
    shown = [each for path, each in EXPORTS.items() if {path, path.rpartition(".")[0]} & listed]
    assert [path for path, each in EXPORTS.items() if each not in shown] == []


def test_every_page_is_in_the_navigation():
    pages = {str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md")}
    assert pages - set(re.findall(r"docs/[\w/-]+\.md", str(SITE["nav"]))) == set()
