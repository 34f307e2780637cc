import pytest

from pystreams import Processor, StreamsBuilder, Topology, Windowed, stores
from pystreams.errors import ProcessingError, RecordTooLargeError, TopologyError
from tests.helpers import ms, pairs, values


def processor(process=None, init=None, close=None):
    methods = {"process": process, "init": init, "close": close}
    return type("Made", (Processor,), {name: f for name, f in methods.items() if f})


def around(factory, *specs):
    topology = Topology().add_source("source", "in").add_processor("work", factory, "source")
    for spec in specs:
        topology.add_state_store(spec, "work")
    return topology.add_sink("sink", "out", "work")


def test_forward_to_all_children_or_one(make_driver):
    def process(self, record):
        where = [record.topic, record.partition, record.offset]
        self.context.forward(record.key, where)
        self.context.forward("only", 1, to="other", timestamp=9, headers=[("h", b"1")])

    driver = make_driver(around(processor(process)).add_sink("other", "side", "work"), partitions=2)
    driver.input("in").pipe("k", 0, timestamp=5, partition=1)
    assert values(driver) == [["in", 1, 0]]
    side = [(r.key, r.timestamp, r.headers) for r in driver.output("side").read()]
    assert side == [("k", 5, []), ("only", 9, [("h", b"1")])]


def test_each_task_has_its_own_processor_and_closes_it(make_driver):
    events = []
    factory = processor(
        init=lambda self: events.append(("init", self.context.partition)),
        close=lambda self: events.append(("close", self.context.partition)),
    )
    make_driver(around(factory), partitions=2).close()
    assert events == [("init", 0), ("init", 1), ("close", 0), ("close", 1)]


def test_a_shared_processor_is_refused(make_driver):
    shared = processor()()
    with pytest.raises(TopologyError, match="new one on each call"):
        make_driver(around(lambda: shared), partitions=2)


def ticking(clock):
    def init(self):
        self.timer = self.context.schedule(
            ms(10), lambda t: self.context.forward("t", t), clock=clock
        )

    def process(self, record):
        if record.value == "cancel":
            self.timer.cancel()

    return around(processor(process, init))


def test_stream_time_ticks_collapse_and_do_not_repeat_after_a_restart(make_driver):
    driver = make_driver(ticking("stream"))
    for timestamp in (3, 9, 10, 47):
        driver.input("in").pipe("k", 0, timestamp=timestamp)
    driver.restart()
    for timestamp, value in [(49, 0), (50, 0), (51, "cancel"), (99, 0)]:
        driver.input("in").pipe("k", value, timestamp=timestamp)
    assert values(driver) == [3, 10, 47, 50]


def test_wall_clock_ticks(make_driver):
    driver = make_driver(ticking("wall"))
    start = driver.wall_clock
    for step in (9, 1, 35, 4, 1):
        driver.advance_wall_clock(ms(step))
    assert [time - start for time in values(driver)] == [10, 45, 50]


def test_process_values_keeps_the_key(make_driver):
    builder = StreamsBuilder()
    rekeying = processor(lambda self, record: self.context.forward("other", record.value))
    builder.stream("in").process_values(rekeying).group_by_key().count()
    assert "repartition" not in builder.build().describe()
    with pytest.raises(TopologyError, match="must keep the key"):
        make_driver(builder.build()).input("in").pipe("k", 1)


def test_stores_must_be_connected(make_driver):
    with pytest.raises(TopologyError, match="not connected to a store 'x'"):
        make_driver(around(processor(init=lambda self: self.context.store("x"))))


def test_a_failing_init_is_reported(make_driver):
    with pytest.raises(ProcessingError, match="ZeroDivisionError"):
        make_driver(around(processor(init=lambda self: 1 / 0)))


def test_a_global_store_is_filled_by_its_processor_and_read_only_to_others(make_driver):
    def fill(self, record):
        self.context.store("rates").put(record.key.upper(), record.value)

    def process(self, record):
        rates = self.context.store("rates")
        self.context.forward(record.key, rates.get(record.key))
        if record.value == "write":
            rates.put("EUR", 0)

    topology = around(processor(process))
    topology.add_global_store(stores.key_value("rates"), "rates", processor(fill))
    driver = make_driver(topology, partitions={"rates": 3, "in": 2})
    driver.input("rates").pipe("eur", 2)
    driver.restart()
    driver.input("in").pipe("EUR", 0)
    assert pairs(driver) == [("EUR", 2)]
    with pytest.raises(TopologyError, match="read-only"):
        driver.input("in").pipe("EUR", "write")


def test_window_session_and_versioned_stores(make_driver):
    def process(self, record):
        time, store = record.timestamp, self.context.store
        store("windows").put(Windowed(record.key, time, time + 5), record.value)
        store("sessions").put(Windowed(record.key, time - 1, time), record.value)
        store("versions").put(record.key, record.value)
        seen = [
            [v for _, v in store(n).fetch(record.key, 0, time)] for n in ("windows", "sessions")
        ]
        self.context.forward(record.key, [*seen, store("versions").get(record.key, as_of=time - 1)])

    specs = [
        stores.window("windows", size=ms(5), retention=ms(20)),
        stores.session("sessions", retention=ms(15)),
        stores.versioned("versions", history=ms(50)),
    ]
    driver = make_driver(around(processor(process), *specs))
    for timestamp, value in [(10, "a"), (20, "b"), (25, "c")]:
        driver.input("in").pipe("k", value, timestamp=timestamp)
    assert values(driver)[-1] == [["a", "b", "c"], ["b", "c"], "b"]


def test_ttl_runs_from_the_last_put_and_frees_the_entries(make_driver):
    contexts = []

    def process(self, record):
        contexts.append(self.context)
        self.context.store("s").put(record.key, record.value)

    driver = make_driver(around(processor(process), stores.key_value("s", ttl=ms(10))))
    for key in ("key", "key2", "key2"):
        driver.input("in").pipe(key, 1)
        driver.advance_wall_clock(ms(4))
    assert list(driver.store("s").all()) == [("key2", 1)]
    driver.advance_wall_clock(ms(6))
    assert contexts[0].store("s").entry_store.committed.read_page(b"", None, False, 10) == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.add_source("source", "other"), "two operators"),
        (lambda t: t.add_source("again", "in"), "same topic"),
        (lambda t: t.add_sink("s", "x", "nowhere"), "unknown parent"),
        (lambda t: t.add_processor("p", Processor, "sink"), "cannot feed"),
        (lambda t: t.add_processor("p", Processor, "work", stores="x").describe(), "unknown store"),
        (lambda t: t.add_state_store(stores.key_value("x")).describe(), "no processor uses"),
    ],
)
def test_mistakes_in_a_topology(change, message):
    with pytest.raises(TopologyError, match=message):
        change(around(Processor))


def test_the_context_tells_where_it_is_and_can_request_commits(builder, make_driver):
    class Reporter(Processor):
        def process(self, record):
            context = self.context
            facts = [context.application_id, context.record.offset, context.stream_time]
            context.forward(record.key, facts)
            context.commit()

    builder.stream("in").process(Reporter).to("out")
    driver = make_driver(builder.build(), application_id="shop")
    before = driver.metrics()["commits"]["succeeded"]
    with driver.backlog():
        for timestamp in (5, 3, 8):
            driver.input("in").pipe("k", 1, timestamp=timestamp)
    assert values(driver) == [["shop", 0, 5], ["shop", 1, 5], ["shop", 2, 8]]
    assert driver.metrics()["commits"]["succeeded"] >= before + 3


WINDOW_STORE = stores.window("store", size=ms(10), retention=ms(1000))
VERSIONED_STORE = stores.versioned("store", history=ms(1000))


def put_at(store, timestamp, value):
    if store.spec.kind == "versioned":
        store.put("key", value, timestamp=timestamp)
    else:
        store.put(Windowed("key", timestamp, timestamp + 10), value)


@pytest.mark.parametrize("spec", [WINDOW_STORE, VERSIONED_STORE], ids=lambda spec: spec.kind)
def test_a_caught_put_error_leaves_a_hot_key_intact(spec, make_driver):
    def process(self, record):
        store = self.context.store("store")
        for timestamp in range(100):
            put_at(store, timestamp, timestamp)
        with pytest.raises(RecordTooLargeError):
            put_at(store, 5000, "x" * 2_000_000)

    driver = make_driver(around(processor(process), spec))
    driver.input("in").pipe("key", 1, timestamp=0)
    driver.restart()
    expected = [99] if spec is VERSIONED_STORE else list(range(100))
    assert [value for _, value in driver.store("store").all()] == expected


@pytest.mark.parametrize("timestamp", [5.0, -5, 2**63])
@pytest.mark.parametrize("spec", [WINDOW_STORE, VERSIONED_STORE], ids=lambda spec: spec.kind)
def test_an_invalid_store_timestamp_rejects_its_record(spec, timestamp, make_driver):
    def process(self, record):
        put_at(self.context.store("store"), timestamp, 1)

    driver = make_driver(around(processor(process), spec))
    with pytest.raises(ProcessingError, match="must be an int of epoch milliseconds"):
        driver.input("in").pipe("key", 1)


def test_deleting_a_future_window_expires_no_other(make_driver):
    def process(self, record):
        put_at(self.context.store("store"), 0, 1)
        self.context.store("store").delete(Windowed("key", 5000, 5010))

    driver = make_driver(around(processor(process), WINDOW_STORE))
    driver.input("in").pipe("key", 1, timestamp=0)
    assert list(driver.store("store").all()) == [(Windowed("key", 0, 10), 1)]
