"""A record that makes many results due is processed again after they are emitted in pages."""

import pytest

from pystreams import DeadLetter, JoinWindows, Processor, stores
from pystreams.runtime.task.processor_context import InternalProcessorContext
from tests.helpers import ms, values

WINDOWS = JoinWindows(ms(100), ms(100), grace=ms(0))
PAGE_SIZE = 3
POLICIES = ["fail", "skip", DeadLetter("rejects")]


@pytest.fixture(autouse=True)
def use_small_pages(monkeypatch):
    monkeypatch.setattr("pystreams.state.committed.PAGE_SIZE", PAGE_SIZE)


@pytest.fixture
def output_counts(monkeypatch):
    """The number of records that a task hands to the committer at a time."""
    counts, take_outputs = [], InternalProcessorContext.take_outputs

    def count_outputs(context):
        counts.append(len(outputs := take_outputs(context)))
        return outputs

    monkeypatch.setattr(InternalProcessorContext, "take_outputs", count_outputs)
    return counts


def choose_right(left, right):
    return left if right is None else right


def pipe_unmatched(driver, topic, count=39):
    for timestamp in range(1, count + 1):
        driver.input(topic).pipe(f"key-{timestamp}", timestamp, timestamp=timestamp)


@pytest.mark.parametrize("on_error", POLICIES, ids=str)
@pytest.mark.parametrize("key", ["key-39", None])
def test_a_record_emits_its_results_after_all_pages_that_it_makes_due(
    key, on_error, builder, make_driver, output_counts
):
    inputs, results = [], []
    right = builder.stream("right").peek(lambda _, value: inputs.append(value))
    joined = builder.stream("left").outer_join(right, choose_right, windows=WINDOWS)
    joined.peek(lambda _, value: results.append(value)).to("out")
    driver = make_driver(builder.build(), on_error=on_error)
    pipe_unmatched(driver, "left")
    for _ in range(2):
        driver.input("right").pipe(key, 130, timestamp=130)
    assert values(driver) == results == [*range(1, 30), 130, 130]
    assert inputs == [130, 130]
    assert max(output_counts) == PAGE_SIZE


@pytest.mark.parametrize("on_error", POLICIES[1:], ids=str)
def test_a_rejected_record_makes_no_page_due(on_error, builder, make_driver):
    inputs = []
    right = builder.stream("right").peek(lambda _, value: inputs.append(value))
    joined = builder.stream("left").left_join(right, choose_right, windows=WINDOWS)
    joined.map_values(int).to("out")
    driver = make_driver(builder.build(), on_error=on_error)
    pipe_unmatched(driver, "left")
    driver.input("right").pipe("key-39", "text", timestamp=130)
    driver.input("right").pipe("key-1", 50, timestamp=50)
    assert values(driver) == [50]
    driver.input("right").pipe("key-39", 130, timestamp=130)
    assert values(driver) == [*range(2, 30), 130]
    assert inputs == ["text", 50, 130]
    assert sum(driver.metrics()["rejected_records"].values()) == 1


@pytest.mark.parametrize("on_error", POLICIES, ids=str)
def test_a_side_effect_between_chained_joins_happens_once(
    on_error, builder, make_driver, output_counts
):
    results = []
    first = builder.stream("a").join(builder.stream("b"), choose_right, windows=WINDOWS)
    first = first.peek(lambda _, value: results.append(value))
    first.outer_join(builder.stream("c"), choose_right, windows=WINDOWS, name="second").to("out")
    driver = make_driver(builder.build(), on_error=on_error)
    pipe_unmatched(driver, "c")
    for value in ("first", "second"):
        driver.input("b").pipe("key-39", value, timestamp=100)
    driver.input("a").pipe("key-39", 0, timestamp=130)
    assert results == ["first", "second"]
    assert values(driver) == [*range(1, 30), 39, 39]
    assert max(output_counts) == PAGE_SIZE


@pytest.mark.parametrize("on_error", POLICIES, ids=str)
def test_a_due_result_of_one_join_finds_its_partner_in_the_next(on_error, builder, make_driver):
    results = []
    first = builder.stream("a").left_join(builder.stream("b"), choose_right, windows=WINDOWS)
    first = first.peek(lambda _, value: results.append(value))
    second = first.outer_join(builder.stream("c"), lambda *pair: pair, windows=WINDOWS, name="abc")
    second.to("out")
    driver = make_driver(builder.build(), on_error=on_error)
    driver.input("a").pipe("key-1", "unmatched", timestamp=1)
    pipe_unmatched(driver, "c")
    driver.input("a").pipe("key-39", "left", timestamp=100)
    driver.input("b").pipe("key-39", "right", timestamp=130)
    unmatched = [[None, value] for value in range(2, 30)]
    assert values(driver) == [["unmatched", 1], *unmatched, ["right", 39]]
    assert results == ["unmatched", "right"]


def test_a_due_result_of_a_join_deletes_its_timer_before_it_fires(
    builder, make_driver, monkeypatch
):
    class Timeout(Processor):
        def process(self, record):
            if record.value == "start":
                self.context.set_timer(record.timestamp + 10)
            else:
                self.context.delete_timer()

        def on_timer(self, key, timestamp, name):
            self.context.forward(key, key)

    monkeypatch.setattr("pystreams.operators.key_timers.PAGE_SIZE", PAGE_SIZE)
    joined = builder.stream("a").left_join(builder.stream("b"), choose_right, windows=WINDOWS)
    joined.merge(builder.stream("starts")).process_values(Timeout).to("out")
    driver = make_driver(builder.build())
    for key in "abcde":
        driver.input("starts").pipe(key, "start", timestamp=1)
    driver.input("a").pipe("a", "stop", timestamp=2)
    driver.input("a").pipe("other", "stop", timestamp=100)
    driver.input("b").pipe("other", "stop", timestamp=130)
    assert values(driver) == [*"bcde"]


@pytest.mark.parametrize("on_error", POLICIES, ids=str)
def test_a_table_update_releases_waiting_records_in_pages(
    on_error, builder, make_driver, output_counts
):
    prices = builder.table("prices", store=stores.versioned("prices", history=ms(100)))
    builder.stream("orders").left_join(prices, choose_right, grace=ms(50)).to("out")
    driver = make_driver(builder.build(), on_error=on_error)
    pipe_unmatched(driver, "orders")
    driver.input("prices").pipe("a", "new", timestamp=1000)
    assert values(driver) == [*range(1, 40)]
    assert max(output_counts) == PAGE_SIZE
