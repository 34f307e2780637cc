"""The manual's code runs, its links lead somewhere, and its settings are the real ones."""

import re
import sys
import types
from dataclasses import fields

import pytest

from pystreams.config import Config
from tests.docs.pages import PAGES, ROOT, find_blocks


def blocks_of(page):
    return find_blocks(page.read_text(), "python")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks_of(page)], ids=lambda page: page.name
)
def test_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    for number, block in enumerate(blocks_of(page), 1):
        exec(compile(block, f"{page.name}, block {number}", "exec"), vars(module))


def test_the_testing_page_passes_under_pytest(pytester):
    pytester.makepyfile("\n".join(blocks_of(ROOT / "docs" / "testing.md")))
    pytester.runpytest_subprocess("-p", "no:cacheprovider").assert_outcomes(passed=2)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_every_setting_is_explained():
    listed = re.findall(
        r"^\| `(\w+)` \|", (ROOT / "docs/configuration.md").read_text(), re.MULTILINE
    )
    assert sorted(listed) == sorted(field.name for field in fields(Config))
