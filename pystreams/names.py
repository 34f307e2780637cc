"""Names that end up in topic names and paths."""

import re

_LEGAL = re.compile(r"[A-Za-z0-9._-]{1,249}")

NAME_RULE = "use 1 to 249 ASCII letters, digits, '.', '_' and '-'"


def is_legal(name: object) -> bool:
    return isinstance(name, str) and bool(_LEGAL.fullmatch(name)) and name not in (".", "..")


def get_changelog_name(store: str) -> str:
    """Return the name of a store's changelog topic, without the application id."""
    return f"{store}-changelog"


def get_changelog_topic(application_id: str, store: str) -> str:
    return f"{application_id}-{get_changelog_name(store)}"
