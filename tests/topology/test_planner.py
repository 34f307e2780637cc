import pytest

from pystreams import Processor, StreamsBuilder, Topology, stores
from pystreams.errors import TopologyError
from pystreams.topology.layout import Layout
from pystreams.topology.plan import Plan


def test_describe():
    topology = (
        Topology()
        .add_source("in", ["a", "b"])
        .add_processor("tally", Processor, "in")
        .add_state_store(stores.key_value("totals"), "tally")
        .add_sink("out", "c", "tally")
    )
    assert topology.describe() == (
        "Topologies:\n"
        "   Sub-topology: 0\n"
        "    Source: in (topics: [a, b])\n"
        "      --> tally\n"
        "    Processor: tally (stores: [totals])\n"
        "      --> out\n"
        "      <-- in\n"
        "    Sink: out (topic: c)\n"
        "      <-- tally\n"
        "\n"
    )


def rekey(stream):
    return stream.select_key(lambda key, value: value)


@pytest.mark.parametrize(
    ("build", "repartitions"),
    [
        (lambda s: rekey(s).to("out"), 0),
        (lambda s: s.map_values(str).group_by_key().count(), 0),
        (lambda s: rekey(s).map_values(str).group_by_key().count(), 1),
        (lambda s: rekey(s).repartition().group_by_key().count(), 1),
        (lambda s: s.merge(rekey(s)).to_table(), 1),
    ],
)
def test_only_a_changed_key_that_meets_state_is_repartitioned(build, repartitions):
    builder = StreamsBuilder()
    build(builder.stream("in"))
    assert len(Plan(builder.build().graph).writers) == repartitions


def internal_topics(build):
    builder = StreamsBuilder()
    build(builder.stream("in"))
    return Layout(Plan(builder.build().graph), "app", {"in": 3}).partitions


def test_default_names_do_not_depend_on_stateless_operators():
    plain = internal_topics(lambda s: rekey(s).group_by_key().count())
    longer = internal_topics(lambda s: rekey(s.filter(max)).peek(max).group_by_key().count())
    assert plain == longer == {"in": 3, "app-in-count-repartition": 3, "app-in-count-changelog": 3}


def test_counts_pass_down_chains_of_repartitions():
    topics = internal_topics(
        lambda s: rekey(rekey(s.repartition(partitions=5)).repartition(name="b")).to_table(
            store="t"
        )
    )
    assert topics == {
        "in": 3,
        "app-in-repartition": 5,
        "app-b-repartition": 5,
        "app-t-repartition": 5,
        "app-t-changelog": 5,
    }


def test_two_stores_of_one_default_name_must_be_named():
    grouped = StreamsBuilder().stream("in").group_by_key()
    grouped.count()
    with pytest.raises(TopologyError, match=r"'in-count'.*store="):
        grouped.count()


def test_a_chain_too_long_for_the_stack_is_refused(make_driver):
    builder = StreamsBuilder()
    stream = builder.stream("in")
    for _ in range(248):
        stream = stream.map_values(lambda number: number + 1)
    stream.to("out")
    driver = make_driver(builder.build())
    driver.input("in").pipe("k", 0)
    assert driver.output("out").read()[0].value == 248
    stream.peek(max).peek(max)
    with pytest.raises(TopologyError, match="chain of over 250"):
        builder.build()
