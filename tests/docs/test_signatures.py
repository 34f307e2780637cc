"""The calls, keyword arguments and commands that the manual shows fit the real ones."""

import ast
import inspect
import re
import shlex
from annotationlib import Format
from collections import defaultdict
from typing import Unpack, get_args, get_origin

import click
import pytest

from pystreams.cli import _root
from pystreams.serdes.avro.generate import generate_module
from tests.docs.pages import PAGES, ROOT, find_commands
from tests.docs.test_reference import DEFINITIONS

# The other pages describe internals, and the options of other programs.
PROJECT_PAGES = {"architecture", "benchmarks", "conformance", "development", "nexmark"}
USER_PAGES = [page for page in (*PAGES, ROOT / "CHANGELOG.md") if page.stem not in PROJECT_PAGES]
OTHER_LIBRARIES = {"Kafka Streams", "Faust", "Quix Streams", "Of the Java app"}
FOREIGN_CALLS = {
    "anext", "CollectorRegistry", "copy", "Decimal", "int", "rate", "untilWindowCloses", "wait_for"
}  # fmt: skip


def get_signature(definition):
    """Return the signature, with the keys of `**options: Unpack[...]` as parameters."""
    parameters = []
    for each in inspect.signature(
        definition, annotation_format=Format.FORWARDREF
    ).parameters.values():
        if get_origin(each.annotation) is Unpack:
            keys = get_args(each.annotation)[0].__optional_keys__
            parameters += [inspect.Parameter(key, each.KEYWORD_ONLY, default=None) for key in keys]
        elif each.name != "self":
            parameters.append(each)
    return inspect.Signature(parameters)


def collect_signatures():
    """Return the signatures of the public functions, classes and methods, by name."""
    signatures = defaultdict(list, generate_module=[get_signature(generate_module)])
    for path, definition in DEFINITIONS.items():
        has_builtin_base = inspect.isclass(definition) and issubclass(definition, Exception | dict)
        if callable(definition) and not has_builtin_base:
            signatures[path.rpartition(".")[2]].append(get_signature(definition))
    return signatures


SIGNATURES = collect_signatures()


def find_code_spans(page):
    """Return the inline code, except in table columns that show another library."""
    prose, header = [], None
    for line in re.sub(r"(?ms)^```.*?^```", "", page.read_text()).splitlines():
        if line.startswith("|"):
            cells = [cell.strip() for cell in line.split("|")]
            header = header or cells
            named_cells = zip(header, cells, strict=True)
            prose += [cell for name, cell in named_cells if name not in OTHER_LIBRARIES]
        else:
            header = None
            prose.append(line)
    return re.findall(r"`([^`]+)`", " ".join(prose))


def can_bind(signature, call):
    """A call may omit required arguments only if it has `...` among its positional ones."""
    arguments = [ast.unparse(argument) for argument in call.args]
    bind = signature.bind_partial if "..." in arguments else signature.bind
    try:
        bind(
            *[argument for argument in arguments if argument != "..."],
            **{keyword.arg: None for keyword in call.keywords if keyword.arg},
        )
    except TypeError:
        return False
    return True


def find_invalid_calls(span):
    if not re.fullmatch(r"[\w. =]*\w\(.*\)[\w.]*", span):
        return []
    invalid_calls = []
    source = re.sub(r"=(?=[,)])", "=None", span).replace(" *,", "").removeprefix("await ")
    for call in ast.walk(ast.parse(source)):
        if isinstance(call, ast.Call):
            name = ast.unparse(call.func).rpartition(".")[2]
            is_valid = any(can_bind(signature, call) for signature in SIGNATURES[name])
            if not is_valid and name not in FOREIGN_CALLS:
                invalid_calls.append(name)
    return invalid_calls


def resolve_command(arguments):
    command = _root
    while isinstance(command, click.Group):
        _, command, arguments = command.resolve_command(click.Context(command), arguments)
    return command, arguments


def list_flags(command):
    context = click.Context(command)
    for parameter in command.get_params(context):
        yield from (*parameter.opts, *parameter.secondary_opts)
    for name in command.list_commands(context) if isinstance(command, click.Group) else []:
        yield from list_flags(command.get_command(context, name))


@pytest.mark.parametrize(
    ("span", "expected"),
    [
        ("TumblingWindows(size, grace=)", []),
        ("TumblingWindows(size)", ["TumblingWindows"]),
        ("windowed_by(TumblingWindows(size, grace=, idle_timeout=))", ["TumblingWindows"]),
        ("orders.map_values_async(mapper, retry=3)", ["map_values_async"]),
        ("orders.mapValues(mapper)", ["mapValues"]),
    ],
)
def test_invalid_calls_are_found(span, expected):
    assert find_invalid_calls(span) == expected


@pytest.mark.parametrize("page", USER_PAGES, ids=lambda page: page.name)
def test_calls_bind_to_signatures(page):
    assert [span for span in find_code_spans(page) if find_invalid_calls(span)] == []


@pytest.mark.parametrize("page", USER_PAGES, ids=lambda page: page.name)
def test_keywords_and_flags_exist(page):
    signatures = [signature for group in SIGNATURES.values() for signature in group]
    known = {f"{name}=" for signature in signatures for name in signature.parameters}
    known |= set(list_flags(_root))
    spans = find_code_spans(page)
    shown = {match[0] for span in spans if (match := re.match(r"[a-z_]+=$|--[\w-]+", span))}
    assert shown - known == set()


@pytest.mark.parametrize("page", USER_PAGES, ids=lambda page: page.name)
def test_commands_parse(page):
    for line in find_commands(page.read_text()):
        command, arguments = resolve_command(shlex.split(line))
        command.make_parser(click.Context(command)).parse_args(arguments)  # raises UsageError
