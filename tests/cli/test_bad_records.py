"""`skip`, `dlq replay` and `topics delete`, on a real broker."""

import pytest
from click.testing import CliRunner

from pystreams import DeadLetter
from pystreams.cli import _root
from pystreams.errors import ProcessingError
from pystreams.partitioning import murmur2
from tests.cluster.topologies import invert
from tests.helpers import wait_until


@pytest.fixture
def run_command(kafka, unique, monkeypatch, caplog):
    """Run the command in this process, and return its output and its log."""
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)

    def run_command(line, code=0):
        caplog.clear()
        variables = {"PYSTREAMS_BOOTSTRAP_SERVERS": kafka, "PYSTREAMS_APPLICATION_ID": unique}
        result = CliRunner().invoke(_root, line.split(), env=variables)
        assert result.exit_code == code, result.output + caplog.text
        return result.output + caplog.text

    return run_command


def test_skip_drops_one_record_and_no_other(fixture, run_command):
    fixture.create(partitions=1)
    fixture.send(("k", number) for number in (1, 0, 2, 4, 0, 5))
    location = f"{fixture.source}:0"
    assert "has never run" in run_command(f"skip {location}:1 --yes", code=3)
    assert f"pystreams skip {location}:1" in fixture.start(invert).await_failure(ProcessingError)

    assert "is not TOPIC:PARTITION:OFFSET" in run_command(f"skip {location}", code=2)
    assert "already processed" in run_command(f"skip {location}:0 --yes", code=7)
    assert "no committed record" in run_command(f"skip {location}:6 --yes", code=7)
    assert "no committed offset" in run_command(f"skip {fixture.sink}:0:0 --yes", code=7)
    assert "add --yes" in run_command(f"skip {location}:2", code=7)
    assert "would skip offset 3" in run_command(f"skip {location}:3 --dry-run")
    run_command(f"skip {location}:1 --yes")
    run_command(f"skip {location}:4 --yes")

    app = fixture.start(invert)
    assert [value for _, value in fixture.await_output(4, app)] == [1, 0.5, 0.25, 0.2]
    assert app.sum_counter("rejected_records") == 2
    assert "is running" in run_command(f"skip {location}:5 --yes", code=7)
    assert "is running" in run_command(f"topics delete {fixture.name}-meta --yes", code=7)


@pytest.mark.parametrize("policy", ["replay", "skip"])
def test_replay_writes_each_input_back_once(fixture, run_command, policy):
    def fail_on_words(builder, name):
        words = builder.stream(f"{name}.in").flat_map_values(str.split)
        words.repartition().map_values(int).to(f"{name}.out")

    client, letters = fixture.client, fixture.other
    fixture.create(letters, partitions=2)
    inputs = [("a", "1", 1000), ("b", "x y", 2000), ("e", b"{", 3000)]
    fixture.send(inputs, headers=[("trace", b"7")])
    client.send(letters, [("k", "not a dead letter")])
    app = fixture.start(fail_on_words, on_error=lambda context: DeadLetter(letters))
    client.read_at_least(4, letters, app, decode=bytes)
    app.stop()
    client.add_partitions(fixture.source, 5)
    ends = client.get_end_offsets(fixture.source)

    refusal = run_command(f"dlq replay {letters} --yes", code=7)
    assert "1 of the 2 records failed behind a repartition" in refusal
    command = f"dlq replay {letters} --partly-processed {policy}"
    expected = [("b", b'"x y"'), ("e", b"{")] if policy == "replay" else [("e", b"{")]
    preview = run_command(f"{command} --dry-run")
    assert f"would replay {len(expected)} records to {fixture.source}" in preview
    run_command(command, code=7)
    assert client.get_end_offsets(fixture.source) == ends
    output = run_command(f"{command} --yes")
    assert "1 dead letters that have no headers" in output
    assert "failed behind a repartition" in output
    assert "nothing to replay" in run_command(f"dlq replay {letters} --yes")
    client.delete_group(f"pystreams-replay-{letters}")  # as when its offsets expire
    assert "nothing to replay" in run_command(f"dlq replay {letters} --dry-run")
    assert "nothing to replay" in run_command(f"dlq replay {letters} --yes")
    records = client.read(fixture.source, bytes)
    replayed = sorted(r for r in records if r.offset >= ends[fixture.source, r.partition])
    assert [(r.key, r.value, r.partition, r.headers) for r in replayed] == [
        (key, value, murmur2(key.encode(), 5), {"trace": b"7"}) for key, value in expected
    ]


def test_topics_are_deleted_only_by_exact_name_and_with_consent(fixture, run_command):
    fixture.create(partitions=2)
    fixture.send([("k", 1)])
    command = f"topics delete {fixture.source}"
    assert "(partitions: 2, offsets: 1)" in run_command(f"{command} --dry-run")
    run_command(command, code=7)
    run_command(f"{command} {fixture.name}.* --yes", code=3)
    assert fixture.client.list_topics(fixture.name).keys() == {fixture.source, fixture.sink}
    run_command(f"{command} --yes")
    wait_until(lambda: fixture.client.list_topics(fixture.name).keys() == {fixture.sink})
