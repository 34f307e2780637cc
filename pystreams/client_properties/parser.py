"""Parses a properties file. No error message quotes a value, since it may be a secret."""

import re
from collections.abc import Iterable

from pystreams.errors import ConfigError

_ENTRY = re.compile(r"([A-Za-z][\w.-]*)(?:\s*[=:]\s*|\s+)(.*)")
# Only librdkafka has these names, and it reads a backslash as itself.
_VERBATIM_NAME = re.compile(
    r"sasl\.(username|password|oauthbearer\.client\.(id|secret))|ssl\.(ca|certificate|key)\.location"
)
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}
_PLACEHOLDER = re.compile(r"\{\{.*\}\}|\$\{.*\}|<[\w -]+>(:\d+)?")


class Properties:
    """The properties that have not been applied yet. `label` names their source."""

    def __init__(self, label: str, values: dict[str, str]) -> None:
        self.label = label
        self._values = values

    @property
    def names(self) -> list[str]:
        return list(self._values)

    def take(self, *aliases: str) -> str | None:
        """Remove one property, which may have any of these names, and return its value."""
        found = {name: self._values.pop(name) for name in aliases if name in self._values}
        if len(set(found.values())) > 1:
            raise self.create_error(f"{' and '.join(found)} differ: keep one")
        for name, value in found.items():
            return self.require_filled_in(name, value)
        return None

    def require_filled_in(self, name: str, value: str) -> str:
        if _PLACEHOLDER.fullmatch(value):
            raise self.create_error(f"{name} is a placeholder: replace it with the value")
        return value

    def discard(self, names: Iterable[str]) -> None:
        for name in names:
            del self._values[name]

    def create_error(self, problem: str) -> ConfigError:
        return ConfigError(f"{self.label}: {problem}")


def parse_properties(label: str, text: str) -> Properties:
    """Java's syntax: `name=value` lines, comments, escapes and continuation lines."""
    values: dict[str, str] = {}
    lines = enumerate((line.lstrip() for line in text.split("\n")), 1)
    for line_number, line in lines:
        if not line or line[0] in "#!":
            continue
        match = _ENTRY.fullmatch(line)
        # Without a dot, a name must be lowercase, unlike a piece of a wrapped secret.
        if match is None or not ("." in match[1] or match[1].islower()):
            raise ConfigError(
                f"{label}, line {line_number}: expected name=value, with a name such as "
                "bootstrap.servers. To continue a value on the next line, end it with a backslash"
            )
        name, value = match[1].lower(), match[2].rstrip()
        if re.fullmatch(r"\".*\"|'.*'", value):
            raise ConfigError(
                f"{label}, line {line_number}: the value of {name} is in quotes, which Kafka's "
                "clients read as part of it. Remove them, or if they are, pass a mapping"
            )
        if not _VERBATIM_NAME.fullmatch(name):
            while (len(value) - len(value.rstrip("\\"))) % 2:
                value = value[:-1] + next(lines, (0, ""))[1].rstrip()
            value = unescape(value)
        if values.setdefault(name, value) != value:
            raise ConfigError(f"{label}, line {line_number}: {name} already has another value")
    if not values:
        raise ConfigError(f"{label} has no properties")
    return Properties(label, values)


def unescape(text: str) -> str:
    def replace_escape(match: re.Match[str]) -> str:
        return chr(int(match[1], 16)) if match[1] else _ESCAPES.get(match[2], match[2])

    return re.sub(r"\\(?:u([0-9a-fA-F]{4})|(.))", replace_escape, text)
