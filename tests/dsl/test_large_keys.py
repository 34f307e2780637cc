"""Keys that fit an input record, but not the changelog record of a window's index entry."""

from datetime import timedelta

import pytest

from pystreams import (
    Processor,
    SessionWindows,
    SlidingWindows,
    StreamsBuilder,
    Windowed,
    serdes,
    stores,
)
from pystreams.errors import ProcessingError, RecordTooLargeError
from pystreams.testing import TopologyTestDriver

SECOND = timedelta(seconds=1)
SESSIONS, SLIDING = SessionWindows(SECOND, grace=SECOND), SlidingWindows(SECOND, grace=SECOND)
LENGTH = 600_000


@pytest.mark.parametrize(
    ("serde", "fitting_key", "oversized_key"),
    [
        (serdes.Bytes(), b"x" * LENGTH, bytes(LENGTH)),
        (serdes.Json(), {"a": 1, "b": "x" * LENGTH}, {"b": "y" * LENGTH, "a": 1}),
    ],
    ids=["escaped", "spelled"],
)
@pytest.mark.parametrize("windows", [SESSIONS, SLIDING], ids=["sessions", "sliding"])
def test_a_key_whose_index_entry_is_too_large_fails_its_record(
    windows, serde, fitting_key, oversized_key
):
    builder = StreamsBuilder()
    builder.stream("in", key_serde=serde).group_by_key().windowed_by(windows).count(store="counts")
    with TopologyTestDriver(builder.build()) as driver:
        driver.input("in").pipe(fitting_key, 0)
        with pytest.raises(ProcessingError) as raised:
            driver.input("in").pipe(oversized_key, 0)
        assert isinstance(raised.value.__cause__, RecordTooLargeError)
        assert [window.key for window, _ in driver.store("counts").all()] == [fitting_key]


def test_a_processor_cannot_put_a_window_whose_index_entry_is_too_large():
    class PutSession(Processor):
        def process(self, record):
            self.context.store("sessions").put(Windowed(record.key, 0, 0), record.value)

    builder = StreamsBuilder()
    builder.add_state_store(stores.session("sessions", retention=SECOND))
    builder.stream("in").process(PutSession, stores=["sessions"])
    with (
        TopologyTestDriver(builder.build()) as driver,
        pytest.raises(ProcessingError, match="index entry"),
    ):
        driver.input("in").pipe("\0" * LENGTH, 0)
