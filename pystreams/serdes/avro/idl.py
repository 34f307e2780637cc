"""Avro IDL files, as the JSON that Java's compiler makes of them."""

import re
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput

from pystreams.errors import ConfigError
from pystreams.serdes.avro.schema import PRIMITIVES, get_namespace, qualify_name
from pystreams.serdes.sources import read_json, read_text

_LOGICAL = {
    "date": ("int", "date"),
    "time_ms": ("int", "time-millis"),
    "timestamp_ms": ("long", "timestamp-millis"),
    "local_timestamp_ms": ("long", "local-timestamp-millis"),
    "uuid": ("string", "uuid"),
}
_WORDS = {"true": True, "false": False, "null": None, "NaN": "NaN", "Infinity": "Infinity"}
_ESCAPES = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|[0-3][0-7]{2}|[0-7]{1,2}|.)")
# Strings and line comments are matched only so that what they contain is not.
_DOC = re.compile(r'"(?:\\.|[^"\\\n])*"|//[^\n]*|/\*\*/|/\*\*(.*?)\*/|/\*.*?\*/|(\S)', re.DOTALL)


def read_idl(path: Path) -> tuple[Any, list[Any]]:
    """The file's `schema`, or None, and the named types that it declares or imports."""
    declared: list[Any] = []
    try:
        main = _IdlFile(path, declared, {path.resolve()}).read()
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply") from None
    if main is None and not declared:
        raise ConfigError(f"{path} declares no type")
    return main, declared


@cache
def _get_parser() -> Lark:
    grammar = files(__package__).joinpath("idl.lark").read_text()
    return Lark(grammar, parser="lalr", propagate_positions=True)


class _IdlFile:
    def __init__(self, path: Path, declared: list[Any], imported: set[Path]) -> None:
        self._path = path
        self._declared = declared
        self._imported = imported
        self._text = read_text(path)
        self._docs = _index_doc_comments(self._text)

    def read(self) -> Any:
        try:
            statements: list[Any] = _get_parser().parse(self._text).children
        except UnexpectedInput as error:
            where = f"{self._path}, line {error.line}, column {error.column}"
            raise ConfigError(
                f"{where}: this is not Avro IDL\n{error.get_context(self._text)}"
            ) from None
        main, namespace, names = None, "", set()
        if statements and statements[0].data == "protocol":
            annotations, name, *statements = statements[0].children
            namespace = get_namespace(_parse_name(name)) or self._parse_properties(annotations).get(
                "namespace", ""
            )
        for each in statements:
            if each.data == "namespace":
                namespace = _parse_name(each.children[0])
            elif each.data == "main":
                main = self._parse_type(each.children[0], namespace)
            elif each.data == "import":
                self._import_file(*each.children)
            elif each.data != "message":
                source = self._parse_declaration(each, namespace)
                if (name := qualify_name(source["name"], source.get("namespace"))) in names:
                    raise self._make_error(each.meta, f"{name} is declared twice")
                names.add(name)
                self._declared.append(source)
        return main

    def _import_file(self, kind: Token, literal: Token) -> None:
        path = self._path.parent / _parse_string(literal)
        if path.resolve() in self._imported:
            return
        self._imported.add(path.resolve())
        if kind == "idl":
            _IdlFile(path, self._declared, self._imported).read()
        elif kind == "schema":
            source = read_json(path)
            self._declared += source if isinstance(source, list) else [source]
        elif kind == "protocol":
            protocol = read_json(path)
            inherited = {"namespace": protocol.get("namespace", "")}
            self._declared += [inherited | each for each in protocol.get("types", ())]
        else:
            raise self._make_error(kind, "an import is of an idl, a protocol or a schema")

    def _parse_declaration(self, tree: Any, namespace: str) -> dict[str, Any]:
        annotations, *rest = tree.children
        kind = str(rest.pop(0) if tree.data == "record" else tree.data)
        properties = self._parse_properties(annotations)
        inner, _, name = _parse_name(rest[0]).rpartition(".")
        annotated = properties.pop("namespace", namespace)
        namespace = inner or annotated
        source: dict[str, Any] = {"type": kind, "name": name}
        if namespace:
            source["namespace"] = namespace
        source |= self._get_doc(tree)
        if kind == "fixed":
            source["size"] = _parse_number(rest[1])
        elif kind == "enum":
            source["symbols"] = [_parse_name(each.children[1]) for each in rest[1].children]
            if rest[2] is not None:
                source["default"] = _parse_name(rest[2])
        else:
            source["fields"] = [
                self._parse_field(line, variable, namespace)
                for line in rest[2:-1]
                for variable in line.children[1:]
            ]
        return source | properties

    def _parse_field(self, line: Any, variable: Any, namespace: str) -> dict[str, Any]:
        annotations, name, default = variable.children
        written = line.children[0]
        field = {"name": _parse_name(name), "type": self._parse_type(written, namespace)}
        field |= self._get_doc(variable) or self._get_doc(line)
        if default is not None:
            field["default"] = self._parse_json(default)
            if written.children[2] and field["default"] is not None:
                field["type"].reverse()  # the default's branch goes first
        field |= self._parse_properties(annotations)
        if "order" in field and str(field["order"]).lower() == "ascending":
            del field["order"]
        elif "order" in field:
            field["order"] = str(field["order"]).lower()
        return field

    def _parse_type(self, tree: Any, namespace: str) -> Any:
        annotations, core, optional = tree.children
        source = self._parse_plain_type(core, namespace)
        if properties := self._parse_properties(annotations):
            if isinstance(source, list) or (isinstance(source, str) and source not in PRIMITIVES):
                raise self._make_error(
                    annotations.meta, "a union or a type's name takes no annotation"
                )
            source = (source if isinstance(source, dict) else {"type": source}) | properties
        return ["null", source] if optional else source

    def _parse_plain_type(self, core: Any, namespace: str) -> Any:
        if isinstance(core, Token):
            if core in _LOGICAL:
                return dict(zip(("type", "logicalType"), _LOGICAL[core], strict=True))
            name = _parse_name(core)
            is_relative = namespace and "." not in name and core not in PRIMITIVES
            return f"{namespace}.{name}" if is_relative else name
        if core.data == "decimal":
            precision, scale = (_parse_number(each) if each else 0 for each in core.children)
            return {
                "type": "bytes",
                "logicalType": "decimal",
                "precision": precision,
                "scale": scale,
            }
        parts = [self._parse_type(each, namespace) for each in core.children]
        if core.data == "union":
            return parts
        return {"type": str(core.data), "items" if core.data == "array" else "values": parts[0]}

    def _parse_properties(self, annotations: Any) -> dict[str, Any]:
        pairs = (each.children for each in annotations.children)
        return {_parse_name(name): self._parse_json(value) for name, value in pairs}

    def _parse_json(self, tree: Any) -> Any:
        (value,) = tree.children
        if isinstance(value, Tree):
            items = value.children
            if value.data == "list":
                return [self._parse_json(each) for each in items]
            pairs = zip(items[::2], items[1::2], strict=True)
            return {_parse_string(str(key)): self._parse_json(each) for key, each in pairs}
        if value.type == "NAME":
            if value not in _WORDS:
                raise self._make_error(value, f'a value is JSON; write "{value}" in quotes')
            return _WORDS[value]
        return _parse_string(value) if value.type == "STRING" else _parse_number(value)

    def _get_doc(self, tree: Any) -> dict[str, str]:
        doc = self._docs.get(tree.meta.start_pos)
        return {} if doc is None else {"doc": doc}

    def _make_error(self, at: Any, problem: str) -> ConfigError:
        return ConfigError(f"{self._path}, line {at.line}: {problem}")


def _index_doc_comments(text: str) -> dict[int, str]:
    """Each doc comment, by where the code after it starts."""
    docs, pending = {}, None
    for match in _DOC.finditer(text):
        if match[1] is not None:
            pending = match[1]
        elif match[2] and pending is not None:
            docs[match.start()], pending = _strip_doc_margin(pending), None
    return docs


def _strip_doc_margin(comment: str) -> str:
    """As Java does: remove the stars that start every line, or else the common indentation."""
    first, *rest = comment.strip().split("\n")
    for stars in ("**", "*"):
        if all(line.lstrip().startswith(stars) for line in (first, *rest)):
            lines = (line.lstrip().removeprefix(stars) for line in (first, *rest))
            return "\n".join(line[1:] if line[:1].isspace() else line for line in lines)
    width = min((len(line) - len(line.lstrip()) for line in rest), default=0)
    return "\n".join([first, *(line[width:] for line in rest)])


def _parse_name(token: str) -> str:
    return token.replace("`", "")


def _parse_string(literal: str) -> str:
    def unescape(match: re.Match[str]) -> str:
        code = match[1]
        if code[0] in "01234567":
            return chr(int(code, 8))
        return chr(int(code[1:], 16)) if len(code) == 5 else _ESCAPES.get(code, code)

    # Two escapes may be the halves of one character.
    halves = _ESCAPE.sub(unescape, literal[1:-1]).encode("utf-16", "surrogatepass")
    return halves.decode("utf-16", "surrogatepass")


def _parse_number(literal: str) -> int | float | str:
    if literal[1:] in ("NaN", "Infinity"):
        return "NaN" if "NaN" in literal else literal.removeprefix("+")
    if whole := re.fullmatch(r"[+-]?(?:(0[xX][0-9a-fA-F]+)|(0[0-7]+)|\d+)[lL]?", literal):
        return int(literal.rstrip("lL"), 16 if whole[1] else 8 if whole[2] else 10)
    return float(literal.rstrip("fFdDlL"))
