"""After a rescale, `agg` gives the results of a run that always had the new partition count."""

import pytest

from pystreams import HoppingWindows, SessionWindows, SlidingWindows
from pystreams import aggregations as ag
from pystreams.state import btree
from tests.changes.test_rescale import generate_records, prepare_rescale, run_unbroken, summarize
from tests.helpers import ms

MERGEABLE = {"total": ag.sum(int), "top": ag.top_n(2, by=int)}
WITH_SETS = {**MERGEABLE, "distinct": ag.count_distinct(lambda value: value % 4)}
HOPPING = HoppingWindows(ms(300), ms(100), grace=ms(20))


def define_windows(windows, aggregations):
    def add_operators(builder):
        windowed = builder.stream("in").group_by_key().windowed_by(windows, emit="final")
        results = windowed.agg(**aggregations).to_stream()
        results.select_key(lambda window, _: str(window)).to("out")

    return add_operators


def add_regrouped_table(builder):
    grouped = builder.table("in").group_by(lambda key, value: (f"g{value % 3}", value))
    grouped.agg(**WITH_SETS).to_stream().to("out")


TOPOLOGIES = {
    "panes": define_windows(HOPPING, MERGEABLE),
    "hopping": define_windows(HOPPING, WITH_SETS),
    "sessions": define_windows(SessionWindows(ms(150), grace=ms(20)), WITH_SETS),
    "sliding": define_windows(SlidingWindows(ms(400), grace=ms(20)), WITH_SETS),
    "regrouped": add_regrouped_table,
}


@pytest.mark.parametrize("name", TOPOLOGIES)
def test_results_continue(name, monkeypatch):
    monkeypatch.setattr(btree, "MAX_NODE_ITEMS", 4)  # so that trees have inner nodes
    topology, records = TOPOLOGIES[name], generate_records(1)
    app = prepare_rescale(topology, 2, 3, records)
    app.rescale()
    app.send(records[350:])
    app.run(closes_windows=True)
    found, expected = summarize(topology, app.read_output()), run_unbroken(topology, 3, records)
    if name == "regrouped":  # the order of different rows' changes is open during a rescale
        found, expected = ({k: v[-1] for k, v in rows.items()} for rows in (found, expected))
    assert found == expected != {}
