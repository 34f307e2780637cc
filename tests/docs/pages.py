"""The manual's pages and their parts."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def find_commands(text):
    """Return the arguments of each `pystreams` command in the shell blocks, as a string."""
    script = "".join(find_blocks(text, "(?:console|sh)")).replace("\\\n", " ")
    return re.findall(r"(?:^|[$|] )pystreams ([^\n#&>|]+)", script, re.MULTILINE)
