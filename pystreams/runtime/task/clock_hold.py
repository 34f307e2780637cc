"""How far a clock may advance before it overtakes results that its task has yet to emit."""

from collections.abc import Mapping
from typing import NamedTuple

from pystreams.durations import END_OF_TIME
from pystreams.state.clock import Clock
from pystreams.topology.timing import PlannedClock


class ClockHold(NamedTuple):
    time: int
    holder: str  # the clock that has results to emit


_NO_HOLD = ClockHold(END_OF_TIME, "")


def find_clock_hold(
    name: str, planned_clocks: Mapping[str, PlannedClock], clocks: Mapping[str, Clock]
) -> ClockHold:
    hold, planned = _NO_HOLD, planned_clocks[name]
    for holder in planned.upstream_clocks:
        spec, clock = planned_clocks[holder].spec, clocks[holder]
        due_time = clock.get_due_time()
        if spec.may_emit(clock.seen, clock.time, due_time):
            time = due_time if spec.has_timers else clock.time - (spec.holds_back or 0)
            hold = min(hold, ClockHold(time, holder))
    # Any clock follows its own records, but another partition's may be ahead of these results.
    return hold if planned.is_held else hold._replace(time=max(hold.time, clocks[name].seen))
