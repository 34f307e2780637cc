"""Pending punctuators fire at the end of a run on files."""

import pytest

BASE_TIMESTAMP = 1_700_000_000_000
BUFFERING_APP = """
class Buffer(Processor):
    def __init__(self, name):
        self.name = name

    def init(self):
        self.store = self.context.store(self.name)
        self.context.schedule(timedelta(minutes=1), self.flush, clock="{clock}")
        self.context.schedule(timedelta(minutes=1), print, clock="wall").cancel()

    def process(self, record):
        self.store.put(record.key, [record.value, record.timestamp])

    def flush(self, now):
        for key, (value, timestamp) in list(self.store.all())[:{limit}]:
            if now - timestamp >= {minimum_age}:
                self.context.forward(key, value, timestamp=timestamp)
                self.store.delete(key)

stream = builder.stream("in")
for name in ("first", "second"):
    builder.add_state_store(stores.key_value(name))
    stream = stream.process(lambda name=name: Buffer(name), stores=[name]).repartition()
stream.to("out")
"""


@pytest.mark.parametrize(
    ("clock", "limit", "minimum_age"),
    [("wall", None, 0), ("stream", None, 0), ("wall", 1, 0), ("stream", None, 3_600_000)],
)
def test_punctuators_flush_their_buffers_at_the_end(shell, clock, limit, minimum_age):
    shell.app(BUFFERING_APP.format(clock=clock, limit=limit, minimum_age=minimum_age))
    records = [{"key": key, "value": 1, "timestamp": BASE_TIMESTAMP} for key in "abc"]
    shell.write("in.jsonl", records)
    assert shell.run("run app.py -i in.jsonl").pairs == [("a", 1), ("b", 1), ("c", 1)]


def test_a_periodic_report_is_emitted_once_more_at_the_end(shell):
    shell.app("""
        class Report(Processor):
            def init(self):
                self.counts = self.context.store("counts")
                self.context.schedule(timedelta(hours=1), self.report, clock="wall")

            def process(self, record):
                self.counts.put("all", (self.counts.get("all") or 0) + 1)

            def report(self, now):
                self.context.forward("all", self.counts.get("all"))

        builder.add_state_store(stores.key_value("counts"))
        builder.stream("in").process(Report, stores=["counts"]).to("out")
    """)
    shell.write("in.jsonl", [1, 2])
    assert shell.run("run app.py -i in.jsonl").pairs == [("all", 2)]
    assert shell.run("run app.py -i in.jsonl --keep-open").pairs == []


@pytest.mark.parametrize("clock", ["stream", "wall"])
def test_timers_fire_at_the_end_and_a_periodic_one_stops(shell, clock):
    shell.app(f"""
        class Alerts(Processor):
            def process(self, record):
                now = self.context.wall_clock if "{clock}" == "wall" else record.timestamp
                self.context.set_timer(now + 3_600_000, name=record.value, clock="{clock}")

            def on_timer(self, key, timestamp, name):
                self.context.forward(key, name)
                if following := {{"warning": "alert", "periodic": "periodic"}}.get(name):
                    self.context.set_timer(timestamp + 3_600_000, name=following, clock="{clock}")

        builder.stream("in").repartition().process(Alerts).repartition().to("out")
    """)
    names = {"a": "warning", "b": "periodic"}
    shell.write(
        "in.jsonl", [{"key": k, "value": v, "timestamp": BASE_TIMESTAMP} for k, v in names.items()]
    )
    output = shell.run("run app.py -i in.jsonl").pairs
    assert sorted(output) == [("a", "alert"), ("a", "warning"), ("b", "periodic")]


def test_batches_and_lifespan_in_a_run_on_files(shell):
    shell.app("""
        import contextlib, pathlib, pystreams
        model = {}

        @contextlib.asynccontextmanager
        async def lifespan():
            model["factor"] = 10
            yield
            pathlib.Path(__file__).with_name("closed").touch()

        stream = builder.stream("in").deduplicate(within=timedelta(hours=1))
        stream = stream.map_values_batch(lambda numbers: [model["factor"] * n for n in numbers])
        stream.map_values_with_record(lambda record: [record.value, record.offset]).to("out")
        app = pystreams.KafkaStreams(
            builder.build(), application_id="a", bootstrap_servers="127.0.0.1:1", lifespan=lifespan
        )
    """)
    records = [{"key": key, "value": 1, "timestamp": BASE_TIMESTAMP} for key in "aab"]
    shell.write("in.jsonl", records)
    assert shell.run("run app.py:app -i in.jsonl").pairs == [("a", [10, 1]), ("b", [10, 3])]
    assert (shell.directory / "closed").exists()
