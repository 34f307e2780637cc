"""Pages of large entries are shorter, so that emission and expiry need bounded memory."""

import pytest

from pystreams import JoinWindows, SessionWindows, StreamsBuilder, TumblingWindows, stores
from pystreams.operators.timers import TimerService
from pystreams.state.committed import CommittedStore
from pystreams.state.rocks import RocksBackend
from pystreams.testing import TopologyTestDriver
from tests.helpers import ms, pairs

KEY_COUNT, VALUE = 200, "x" * 1000


def reduce_to_final(stream, windows):
    table = stream.group_by_key().windowed_by(windows, emit="final").reduce(max)
    return table.to_stream().select_key(lambda window, _: window.key)


def keep_left(left, right):
    return left


STEPS = {
    "tumbling": lambda _, stream: reduce_to_final(stream, TumblingWindows(ms(10), grace=ms(0))),
    "sessions": lambda _, stream: reduce_to_final(stream, SessionWindows(ms(10), grace=ms(0))),
    "suppress": lambda _, stream: stream.to_table().suppress(ms(10)).to_stream(),
    "stream join": lambda builder, stream: stream.left_join(
        builder.stream("other"), keep_left, windows=JoinWindows(ms(10), ms(10), grace=ms(0))
    ),
    "delayed join": lambda builder, stream: stream.left_join(
        builder.table("other", store=stores.versioned("rows", history=ms(100))),
        keep_left,
        grace=ms(10),
    ),
}


@pytest.mark.parametrize("is_reopened", [False, True])
@pytest.mark.parametrize("step", STEPS)
def test_large_results_are_emitted_in_short_pages(step, is_reopened, monkeypatch, tmp_path):
    page_lengths = []

    def create_recording_service(
        service, binding, take_due, *arguments, create=TimerService.__init__
    ):
        def take_and_record():
            due, has_more = take_due()
            page_lengths.append(len(due))
            return due, has_more

        create(service, binding, take_and_record, *arguments)

    def read_and_record(backend, *arguments, read_page=RocksBackend.read_page):
        page = read_page(backend, *arguments)
        page_lengths.append(len(page))
        return page

    monkeypatch.setattr("pystreams.state.committed._MAX_PAGE_BYTES", 10 * len(VALUE))
    monkeypatch.setattr(TimerService, "__init__", create_recording_service)
    monkeypatch.setattr(RocksBackend, "read_page", read_and_record)
    builder = StreamsBuilder()
    STEPS[step](builder, builder.stream("in")).to("out")
    expected_rows = [(f"{number:03}", VALUE) for number in range(KEY_COUNT)]
    with TopologyTestDriver(builder.build(), state_dir=tmp_path) as driver:
        with driver.backlog():
            for key, value in expected_rows:
                driver.input("in").pipe(key, value, timestamp=0)
        if is_reopened:
            driver._app.stop()
        driver.input("in").pipe("last", "", timestamp=10_000)
        assert sorted(pairs(driver)) == expected_rows
    assert max(page_lengths) < KEY_COUNT // 4


def test_a_query_scans_large_rows_in_short_pages(monkeypatch, builder, make_driver):
    limits = []

    def record_limit(store, low, high, reverse, limit, read_page=CommittedStore.read_page):
        limits.append(limit)
        return read_page(store, low, high, reverse, limit)

    monkeypatch.setattr("pystreams.state.committed._MAX_PAGE_BYTES", 10 * len(VALUE))
    builder.table("in", store="rows")
    driver = make_driver(builder.build())
    with driver.backlog():
        for number in range(KEY_COUNT):
            driver.input("in").pipe(str(number), VALUE)
    monkeypatch.setattr(CommittedStore, "read_page", record_limit)
    assert len(dict(driver.store("rows").all())) == KEY_COUNT
    assert max(limits) < KEY_COUNT // 4
