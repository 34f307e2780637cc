"""The parts of the recipes that need a broker or a cluster. test_docs.py runs the rest."""

import asyncio
import re

import httpx
import pytest
import yaml

from pystreams import KafkaStreams, Producer, StreamsBuilder, create_topics
from pystreams.cli.commands import run
from pystreams.web import WebApp
from tests.cli.shell import Shell
from tests.docs.pages import ROOT, find_blocks, find_commands

MARCH_1, DAY = 1_772_323_200_000, 86_400_000


def read_recipe(title):
    sections = (ROOT / "docs/recipes.md").read_text().split("\n## ")
    (section,) = [section for section in sections if section.startswith(title)]
    return section


def add_prefix(text, prefix, *names):
    """Make the topic names and application ids unique on the shared broker."""
    return re.sub(rf"(?<=[\s\":])({'|'.join(names)})(?=[\s\":]|$)", rf"{prefix}-\1", text)


async def produce_records(servers, topic, records):
    await create_topics(servers, {topic: 1})
    async with Producer(servers) as producer:
        for timestamp, value in records:
            await producer.send(topic, None, value, timestamp=timestamp)


@pytest.fixture
def shell(kafka, unique, tmp_path):
    with Shell(tmp_path) as shell:
        shell.env |= {"PYSTREAMS_BOOTSTRAP_SERVERS": kafka, "PYSTREAMS_APPLICATION_ID": unique}
        yield shell


def test_backfill_writes_each_day_of_march(kafka, unique, shell):
    names = ("orders", "daily-revenue", "revenue-march")
    recipe = add_prefix(read_recipe("Backfill"), unique, *names)
    shell.write("app.py", find_blocks(recipe, "python")[0])
    orders = [
        (MARCH_1 + day * DAY, {"country": "NO", "total": total})
        for day, total in [(-1, 1), (0, 30), (0, 12), (30, 5), (31, 7)]
    ]
    asyncio.run(produce_records(kafka, f"{unique}-orders", orders))

    for line in find_commands(recipe):
        shell.run(line)

    assert shell.run(f"consume {unique}-daily-revenue").pairs == [
        ("NO", {"day": MARCH_1, "revenue": 42}),
        ("NO", {"day": MARCH_1 + 30 * DAY, "revenue": 5}),
    ]


async def test_notebook_reads_a_live_store(kafka, unique, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    recipe = add_prefix(read_recipe("Explore"), unique, "page-views", "notebook")
    namespace = {}
    exec("\n".join(find_blocks(recipe, "python")), namespace)
    await produce_records(kafka, f"{unique}-page-views", [(MARCH_1, {"page": "home"})] * 2)

    async with asyncio.timeout(120):
        while not (views := await namespace["read_views"](kafka, seconds=2)):
            pass

    assert views == {"home": 2}


async def test_kubernetes_manifest_has_valid_arguments_variables_and_probes(monkeypatch):
    (manifest,) = find_blocks(read_recipe("Deploy"), "yaml")
    _, stateful_set = yaml.safe_load_all(manifest)
    (container,) = stateful_set["spec"]["template"]["spec"]["containers"]
    variables = {entry["name"]: entry.get("value", "orders-0") for entry in container["env"]}
    for name, value in variables.items():
        monkeypatch.setenv(name, re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], value))

    assert container["command"][:2] == ["pystreams", "run"]
    options = run.command.make_context("run", container["command"][2:]).params
    names = [name.removeprefix("PYSTREAMS_").lower() for name in variables]
    builder = StreamsBuilder()
    builder.stream("in").to("out")
    app = KafkaStreams(builder.build(), **{n: options[n] for n in names if n != "http_token"})
    assert app.config.advertised_url == f"http://orders-0.orders:{options['http'][1]}"

    transport = httpx.ASGITransport(WebApp(app))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
        statuses = [
            (await client.get(container[probe]["httpGet"]["path"])).status_code
            for probe in ("startupProbe", "livenessProbe", "readinessProbe")
        ]
        assert statuses == [200, 200, 503]  # the app has not started
        assert (await client.get("/metrics")).status_code == 401
