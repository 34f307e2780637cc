"""Joins of two streams within a window of time."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from pystreams.operators.base import ClockSpec, Forward, KeyRead, Operator, OperatorBinding
from pystreams.operators.copying import copy_value
from pystreams.operators.timers import TimerService, keep_windows_closed
from pystreams.operators.value_getters import Joiner
from pystreams.record import Headers, Record
from pystreams.state.cache import has_writes
from pystreams.state.join_buffer import JoinBuffer
from pystreams.state.values import StoredValue

# Timestamp, index of its side, the key's bytes as spelled, and value.
type _Unmatched = tuple[int, int, bytes, StoredValue]


class JoinSide(NamedTuple):
    store: str
    joiner: Joiner  # gets this side's value first
    before: int  # how far before and after a record its partners may lie
    after: int
    is_outer: bool  # its records are emitted even without a partner


@dataclass(frozen=True)
class StreamJoinSide(Operator):
    """Takes one side's records. Both sides share a clock, and forward to the same merge."""

    left: JoinSide
    right: JoinSide
    grace: int
    takes_left: bool

    @property
    def keeps_null_keys(self) -> bool:
        return self.left.is_outer

    @property
    def clock(self) -> ClockSpec:
        delays = [side.after + self.grace for side in (self.left, self.right) if side.is_outer]
        return ClockSpec(self.left.store, holds_back=max(delays, default=None))

    def bind(self, binding: OperatorBinding) -> Forward:
        task, forward, grace = binding.task, binding.forward, self.grace
        this, other = (self.left, self.right) if self.takes_left else (self.right, self.left)
        own_buffer: JoinBuffer = task.get_store(this.store)
        other_buffer: JoinBuffer = task.get_store(other.store)
        clock = task.get_clock(self.left.store)
        if self.takes_left:
            clocks = (clock, own_buffer.clock, other_buffer.clock)
            keep_windows_closed(binding, own_buffer, grace, *clocks)
        _, joiner, before, after, is_outer = this
        outer_sides = [side for side in (self.right, self.left) if side.is_outer]
        delays = {side.store: side.after + grace + 1 for side in outer_sides}
        queues = [(task.get_store(name).unmatched_queue, delay) for name, delay in delays.items()]
        timers = self._create_timer_service(binding, outer_sides, delays) if outer_sides else None
        encode_key, to_stored = own_buffer.encode_key, binding.bind_value_encoder(own_buffer)
        add, find, from_stored = own_buffer.add, other_buffer.find, other_buffer.values.from_stored
        is_other_outer = other.is_outer
        binding.add_key_read(KeyRead(lambda: own_buffer.get_recent_entries(0)))
        binding.add_key_read(KeyRead(lambda: other_buffer.get_recent_entries(before)))

        def has_results(key: Any, value: Any, timestamp: int) -> bool:
            if key is None or value is None:
                return is_outer and value is not None
            return bool(find(encode_key(key), timestamp - before, timestamp + after))

        def advance_in_pages(timestamp: int, headers: Headers) -> None:
            assert timers is not None
            clock.observe(timestamp)
            timers.fire(headers)

        def may_defer(
            key: Any, value: Any, timestamp: int, headers: Headers, undo_length: int
        ) -> bool:
            """A record's results must not overtake deferred pages, which a downstream window
            would then drop as late."""
            if not has_results(key, value, timestamp):
                return True
            # What the input record has already sent to this join would be late in a retry.
            if has_writes(task.undo[:undo_length], (this.store, other.store)):
                return False
            return task.retry_record_after(partial(advance_in_pages, timestamp, headers))

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            if timers:
                clock.observe(timestamp)
                for queue, delay in queues:
                    if clock.time - delay >= queue.next_time:
                        arguments = key, value, timestamp, headers, len(task.undo)
                        timers.fire(headers, partial(may_defer, *arguments))
                        break
            if value is None:
                return
            if key is None:
                if is_outer:
                    forward(key, joiner(value, None), timestamp, headers)
                return
            raw_key = encode_key(key)
            matches = find(raw_key, timestamp - before, timestamp + after)
            is_unmatched = is_outer and not matches
            is_overdue = is_unmatched and timestamp + after + grace < clock.time
            sequence = None if is_overdue else add(raw_key, to_stored(value), timestamp)
            if sequence is None:
                task.count_late(binding.name, timestamp, max(clock.time, own_buffer.clock.time))
                if is_unmatched:
                    forward(key, joiner(value, None), timestamp, headers)
            elif is_unmatched:
                own_buffer.mark_unmatched(raw_key, timestamp, sequence)
            for match_time, match_sequence, stored in matches:
                if is_other_outer:
                    other_buffer.mark_matched(raw_key, match_time, match_sequence)
                is_shared = len(matches) > 1
                result = joiner(copy_value(value) if is_shared else value, from_stored(stored))
                result_time = match_time if match_time > timestamp else timestamp
                forward(copy_value(key) if is_shared else key, result, result_time, headers)

        return process

    def _create_timer_service(
        self, binding: OperatorBinding, sides: list[JoinSide], delays: dict[str, int]
    ) -> TimerService[_Unmatched]:
        """It emits the unmatched records for which no partner can come any more."""
        clock = binding.task.get_clock(self.left.store)
        buffers: list[JoinBuffer] = [binding.task.get_store(side.store) for side in sides]

        def take_due() -> tuple[list[_Unmatched], bool]:
            timers = []
            last_timers = []  # the last timer of each full page
            for index, buffer in enumerate(buffers):
                queue, until = buffer.unmatched_queue, clock.time - delays[buffer.name]
                if queue.next_time <= until:
                    limit = buffer.entry_store.max_page_size
                    page = buffer.unmatched.take_due(queue, until, limit)
                    for timestamp, name, spelling in page:
                        timers.append((timestamp, index, name, spelling))
                    if len(page) == limit:
                        last_timers.append(timers[-1])
                    # Most records get a partner, and their timers need not fire one at a time.
                    buffer.unmatched.skip_removed(queue)
            timers.sort()
            if last_timers:  # one side's results must not overtake the other side's next page
                count = bisect_right(timers, min(last_timers))
                for timestamp, index, name, spelling in timers[count:]:
                    buffers[index].unmatched.add(timestamp, name, spelling)
                del timers[count:]
            due = []
            for timestamp, index, name, spelling in timers:
                # Once it is emitted as unmatched, a late partner must not contradict that.
                raw_key, value = buffers[index].take_unmatched(timestamp, name)
                if value is not None:
                    due.append((timestamp, index, spelling or raw_key, value))
            return due, bool(last_timers)

        def emit(record: _Unmatched, headers: Headers) -> None:
            timestamp, index, key, value = record
            result = sides[index].joiner(buffers[index].values.from_stored(value), None)
            binding.forward(buffers[index].decode_key(key), result, timestamp, headers)

        def describe(record: _Unmatched) -> Record[Any, Any]:
            timestamp, index, key, value = record
            return Record(key, buffers[index].values.to_bytes(value), timestamp)

        return TimerService(binding, take_due, emit, describe)
