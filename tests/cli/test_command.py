"""Loading an app, settings, errors and the commands that need no broker."""

import json
import re
import subprocess
import sys
from dataclasses import fields
from datetime import timedelta
from pathlib import Path
from xml.etree import ElementTree

import click
import pytest
from click.testing import CliRunner

from pystreams import DeadLetter, Security, StreamsBuilder
from pystreams.cli.exits import Exit
from pystreams.cli.settings import setting_options
from pystreams.config import Config
from pystreams.diagrams.mermaid import render_mermaid
from pystreams.diagrams.svg import render_svg
from pystreams.topology.plan import Plan
from tests.cli.shell import ECHO, WORD_COUNT

DOCS = (Path(__file__).parents[2] / "docs" / "cli.md").read_text()


def test_the_installed_script_gives_help_without_loading_the_runtime():
    script = Path(sys.executable).with_name("pystreams")
    done = subprocess.run(
        [sys.executable, "-X", "importtime", script, "--help"], capture_output=True, text=True
    )
    assert done.returncode == 0 and "describe" in done.stdout
    assert not re.search(r"pystreams\.runtime|aiokafka|\brich\b", done.stderr)


def test_every_exit_code_is_documented():
    assert set(map(int, re.findall(r"^\| (\d+) \|", DOCS, re.MULTILINE))) == {0, *Exit}


def test_describe_finds_a_module_attribute_and_prints_each_format(shell):
    shell.app(WORD_COUNT.format(""), end="print('noise')\nmake = lambda: builder.build()")
    assert shell.run("describe app:make").out.startswith("Topologies:")
    assert shell.run("describe app.py --format mermaid").out.startswith("flowchart")
    picture = ElementTree.fromstring(shell.run("describe app.py --format svg").out)
    assert [group.get("data-sub") for group in picture.findall("*[@data-sub]")] == ["0", "1"]


def test_diagrams_hold_every_node_apart_and_keep_text_as_text():
    builder = StreamsBuilder()
    stream = builder.stream(re.compile('<script>"&\x00]'))
    stream.filter(lambda key, value: True).merge(stream).to(lambda key, value: "t")
    left, right = builder.table("left", store="l"), builder.table("right", store="r")
    left.join(right, lambda a, b: a, foreign_key=lambda row: row, store="j").to_stream().to("out")
    plan = Plan(builder.build().graph)
    picture = ElementTree.fromstring(render_svg(plan))
    groups = picture.findall("*[@data-node]")
    assert sorted(group.get("data-node") for group in groups) == sorted(plan.graph.nodes)
    assert '<script>"&' in "".join(picture.itertext())
    boxes = [
        [int(group.find("{*}rect").get(name)) for name in ("x", "y", "width", "height")]
        for group in groups
    ]
    for index, (x, y, width, height) in enumerate(boxes):
        assert x >= 0 and x + width <= int(picture.get("width"))
        for x2, y2, width2, height2 in boxes[:index]:
            assert x >= x2 + width2 or x2 >= x + width or y >= y2 + height2 or y2 >= y + height
    text = render_mermaid(plan)
    assert "<script" not in text and text.count("-.->") == 2


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("builder.stream('no good')", ['app.py", line 4', "builder.stream('no good')"]),
        ("def (", ["SyntaxError", 'app.py", line 4']),
        ("import sys; sys.exit()", ['__name__ == "__main__"']),
        ("other = builder; del builder", ["try app.py:other"]),
    ],
)
def test_an_app_that_does_not_load_shows_the_users_own_line(shell, code, expected):
    shell.app(code, end="")
    error = shell.run("describe app.py", code=3).err
    assert all(part in error for part in expected) and "pystreams/" not in error


def test_logs_can_be_json_and_debug_adds_the_traceback(shell):
    shell.app("1 / 0")
    result = shell.run("describe app.py --log-level debug", code=3, PYSTREAMS_LOG_FORMAT="json")
    entry = json.loads(result.err.splitlines()[-1])
    assert entry["level"] == "error" and "ZeroDivisionError" in entry["message"]
    assert entry["traceback"].startswith("Traceback")


def test_a_run_with_nowhere_to_run_says_what_to_give(shell):
    shell.app(ECHO)
    error = shell.run("run app.py", code=2).err
    assert "--bootstrap-servers" in error and "--input" in error


def test_avro_generate_writes_a_module(shell):
    schema = {"type": "record", "name": "Order", "fields": [{"name": "id", "type": "long"}]}
    shell.write("order.avsc", [schema])
    shell.run("avro generate order.avsc -o models.py")
    assert "class Order" in (shell.directory / "models.py").read_text()


def resolve(own, line, **env):
    found = []

    @click.command()
    @setting_options()
    def command(overrides):
        found.append(overrides.resolve(own))

    result = CliRunner().invoke(command, line.split(), env=env, catch_exceptions=False)
    return found[0] if found else result.output


def test_every_setting_has_a_flag():
    text = resolve(None, "--help")
    for field in (*fields(Config), *fields(Security)):
        flag = "--" + field.name.replace("_", "-") + ("" if field.repr else "-file")
        assert field.name in ("security", "lifespan") or re.search(rf"{flag}\s", text)
    assert not re.search(r"--(password|key-password|token)\s", text)


def test_flags_beat_variables_which_beat_the_app(tmp_path):
    security = Security(mechanism="PLAIN", username="u", password="old")
    own = Config(
        application_id="a", bootstrap_servers="a", workers=2, compression="lz4", security=security
    )
    config = resolve(
        own,
        "--workers 4 --commit-interval 250ms --on-error dead-letter:bad --no-tls",
        PYSTREAMS_WORKERS="3",
        PYSTREAMS_APPLICATION_ID="b",
        PYSTREAMS_PASSWORD="new",
    )
    assert (config.workers, config.application_id, config.compression) == (4, "b", "lz4")
    assert config.commit_interval == timedelta(milliseconds=250)
    assert config.on_error == DeadLetter("bad")
    assert config.security == Security(tls=False, mechanism="PLAIN", username="u", password="new")
    assert "100ms, 30s" in resolve(own, "--commit-interval 5")


def test_a_token_file_is_read_for_each_connection(tmp_path):
    file = tmp_path / "token"
    file.write_text("one\n")
    line = f"-b a --application-id a --mechanism OAUTHBEARER --token-file {file}"
    token = resolve(None, line).security.token
    assert token() == "one"
    file.write_text("two")
    assert token() == "two"
