"""The commands, on a real broker."""

import json

from tests.changes.commands import run_command
from tests.changes.rescale_scenario import run_rescale
from tests.changes.takeover_scenario import run_takeover
from tests.changes.topologies import count_with_config


def test_rescale_keeps_every_count(fixture):
    assert "each of the 3,000 keys" in list(run_rescale(fixture, 3000))[-1]


def test_takes_over_from_java(fixture, java):
    assert "equal an unbroken Java run's" in list(run_takeover(fixture, java, 600))[-1]


def test_dump_and_load(fixture):
    def run(line, *arguments, **options):
        return run_command(fixture, count_with_config, line, *arguments, **options)

    fixture.create()
    fixture.send([("a", 1, 5000), ("b", 1, 6000)])
    app = fixture.start(count_with_config)
    fixture.await_processed(app)
    path = fixture.directory / "rows.csv"
    path.write_text("key,value\na,10\nc,20\n")
    assert "is running" in run("state load APP counts --yes", path, exit_code=7)
    app.stop()
    assert "add --yes" in run("state load APP counts", path, exit_code=7)
    assert run("state load APP counts --dry-run", path) == "would write to store counts: 2 rows\n"
    dumped = sorted(map(json.loads, run("state dump APP counts").splitlines()), key=str)
    assert dumped == [
        {"key": "a", "value": 1, "timestamp": 5000},
        {"key": "b", "value": 1, "timestamp": 6000},
    ]
    run("state load APP counts --yes", path)
    fixture.send([(key, 1) for key in "abc"])
    fixture.await_processed(fixture.start(count_with_config))
    assert dict(fixture.read_output()) == {"a": 11, "b": 2, "c": 21}
    config = fixture.client.get_topic_config(f"{fixture.name}-counts-changelog")
    assert config["min.cleanable.dirty.ratio"] == "0.25"
