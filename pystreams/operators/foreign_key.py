"""Foreign-key joins: left rows subscribe at the right row's task, which answers them.

An answer names the foreign key that it is for. It counts only if the left row still has that
key. Every request is answered, so the last answer always determines the result.

The left table runs ahead of the answers. If those are processed in order time, `RowHistory` gives
each the left row of its own time. Otherwise it is joined to the left row as it is by then.
"""

import logging
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from pystreams.durations import NO_TIME
from pystreams.errors import RecordTooLargeError, SerializationError
from pystreams.operators.base import (
    OUT_OF_ORDER,
    Forward,
    KeyRead,
    Operator,
    OperatorBinding,
    TaskContext,
    Update,
)
from pystreams.operators.copying import copy_value, protect_argument
from pystreams.operators.timers import TimerService
from pystreams.operators.value_getters import Joiner, ValueGetter
from pystreams.record import Headers, Record
from pystreams.serdes import Serde
from pystreams.serdes.base import Codec
from pystreams.serdes.binding import bind_codec
from pystreams.state.keys import bind_canonicalizer, bind_key_encoder
from pystreams.state.layout import PAGE_SIZE
from pystreams.state.row_history import RowHistory
from pystreams.state.subscriptions import Notification, NotificationQueue, Subscriptions
from pystreams.state.typed import LATEST
from pystreams.state.values import ValueCodec

log = logging.getLogger(__name__)

# A request is one of these, then the left row's address: its partition and its key as spelled.
_SUBSCRIBE, _UNSUBSCRIBE, _UNSUBSCRIBE_AND_ANSWER = b"\x00", b"\x01", b"\x02"
# Sent to every partition while the right row's is unknown. Only one that has the row answers.
_SUBSCRIBE_SILENTLY = b"\x03"
# A prefix of a request, with the time of its entry in `RowHistory`. The answer returns that time,
# so that the last answer ends the history even if records are out of order.
_HISTORY_TIME, _TIME_PREFIX = b"\x04", struct.Struct(">cq")
_PARTITION = struct.Struct(">I")
_PAGE_BYTES = 1 << 20  # of answers


class _Answer(msgspec.Struct, array_like=True):
    """It goes to the left row's address."""

    foreign_key: bytes | None
    right_value: bytes | None
    history_time: int = NO_TIME


_encode_answer = msgspec.msgpack.Encoder().encode
_decode_answer = msgspec.msgpack.Decoder(_Answer).decode


def split_request(request: bytes) -> tuple[bytes, bytes, tuple[int, ...]]:
    """Return the kind, the address, and the history time if there is one."""
    if (kind := request[:1]) != _HISTORY_TIME:
        return kind, request[1:], ()
    size = _TIME_PREFIX.size
    return request[size : size + 1], request[size + 1 :], _TIME_PREFIX.unpack_from(request)[1:]


def split_address(address: bytes) -> tuple[int, bytes]:
    return _PARTITION.unpack_from(address)[0], address[_PARTITION.size :]


def join_address(partition: int, key: bytes) -> bytes:
    return _PARTITION.pack(partition) + key


def get_address_partition(address: bytes, partition_count: int) -> int:
    partition: int = _PARTITION.unpack_from(address)[0]
    return partition


@dataclass(frozen=True)
class ForeignKeyJoin:
    """What the four operators share."""

    left: ValueGetter
    right: ValueGetter
    left_key_serde: Serde
    left_value_serde: Serde
    right_key_serde: Serde
    right_value_serde: Serde
    foreign_key: Callable[[Any], Any]
    joiner: Joiner
    is_left: bool
    subscriptions: str  # stores
    left_history: str
    results: ValueGetter

    def bind_right_values(self, binding: OperatorBinding) -> Codec:
        topic = f"{binding.task.application_id}-{self.subscriptions}"
        return bind_codec(self.right_value_serde, topic, is_key=False, target="repartition")

    def bind_history(self, task: TaskContext) -> tuple[RowHistory | None, ValueCodec]:
        values = ValueCodec(self.left_value_serde, f"{task.application_id}-{self.left_history}")
        if not task.needs_history(self.left_history):
            return None, values
        return RowHistory(task.get_store(self.left_history).entry_store), values

    def get_resolvers(self, task: TaskContext) -> WeakValueDictionary[int, Forward]:
        """The bound `ResolveAnswers` of each of this worker's tasks, by partition."""
        return task.get_shared(f"{self.subscriptions} resolvers", WeakValueDictionary)

    def bind_broadcast(
        self, binding: OperatorBinding
    ) -> Callable[[Any, bytes, int, Headers], bytes]:
        """The right table is still empty, so the left task answers its own request. An empty
        answer from another partition could arrive after the real one, and retract it."""
        resolvers, partition = self.get_resolvers(binding.task), binding.task.partition
        encode_key = bind_key_encoder(self.right_key_serde, binding.name)

        def answer_locally(key: Any, request: bytes, timestamp: int, headers: Headers) -> bytes:
            kind, address, history_time = split_request(request)
            if kind != _UNSUBSCRIBE:
                raw_key = bytes(encode_key(key)) if kind == _SUBSCRIBE else None
                answer = (raw_key, None, *history_time)
                resolvers[partition](address, _encode_answer(answer), timestamp, headers)
            return (_SUBSCRIBE_SILENTLY if kind == _SUBSCRIBE else _UNSUBSCRIBE) + address

        return answer_locally


@dataclass(frozen=True)
class SendRequests(Operator):
    """Takes the left table's updates."""

    join: ForeignKeyJoin

    def bind(self, binding: OperatorBinding) -> Update:
        join, forward, get_foreign_key = self.join, binding.forward, self.join.foreign_key
        encode_key = bind_codec(
            join.left_key_serde, binding.name, is_key=True, target="store"
        ).encode
        encode_right_key = bind_key_encoder(join.right_key_serde, binding.name)
        partition = _PARTITION.pack(binding.task.partition)
        record_update = self._bind_history_writer(binding)

        def process(key: Any, old: Any, new: Any, timestamp: int, headers: Headers) -> None:
            if old is OUT_OF_ORDER or (old is None and new is None):
                return
            raw_key = encode_key(key)
            address = partition + raw_key
            old_key = None
            if old is not None:
                old_key = get_foreign_key(copy_value(old) if record_update else old)
            new_key = None if new is None else get_foreign_key(new)
            ends_inner_row = new_key is None and not join.is_left
            if ends_inner_row and old_key is None:
                return
            prefix = record_update(raw_key, old) if record_update else b""
            if ends_inner_row:
                forward(old_key, prefix + _UNSUBSCRIBE_AND_ANSWER + address, timestamp, headers)
                return
            if old_key is not None and (
                new_key is None or encode_right_key(old_key) != encode_right_key(new_key)
            ):
                forward(old_key, _UNSUBSCRIBE + address, timestamp, headers)
            forward(new_key, prefix + _SUBSCRIBE + address, timestamp, headers)

        return process

    def _bind_history_writer(
        self, binding: OperatorBinding
    ) -> Callable[[bytes, Any], bytes] | None:
        """The function takes a left key and its old value, and returns its request's prefix."""
        task = binding.task
        history, values = self.join.bind_history(task)
        if history is None:
            return None
        canonicalize = bind_canonicalizer(self.join.left_key_serde, binding.name)
        has_warned = False

        def record_update(raw_key: bytes, old: Any) -> bytes:
            nonlocal has_warned
            if canonicalize:
                raw_key = bytes(canonicalize(raw_key))
            try:
                time = task.run_atomically(
                    lambda: history.add(raw_key, task.order_time, values.to_stored(old))
                )
            except (RecordTooLargeError, SerializationError) as error:
                # A mapped table's values need no serde otherwise, so the record is not bad.
                if not has_warned:
                    has_warned = True
                    log.warning(
                        "Store %s cannot hold a left row, so on a backlog its foreign-key join "
                        "may emit other intermediate results: %s",
                        self.join.left_history,
                        error,
                    )
                history.advance(raw_key)
                return b""
            return b"" if time is None else _TIME_PREFIX.pack(_HISTORY_TIME, time)

        return record_update


@dataclass(frozen=True)
class ServeRequests(Operator):
    """Takes requests, keyed by foreign key, at the right table's task."""

    join: ForeignKeyJoin

    def bind(self, binding: OperatorBinding) -> Forward:
        join, forward = self.join, binding.forward
        subscriptions = Subscriptions(binding.task.get_store(join.subscriptions).entry_store)
        encode_key = bind_key_encoder(join.right_key_serde, binding.name)
        encode_value = join.bind_right_values(binding).encode
        lookup = join.right.bind_encoded(binding.task, join.right_value_serde, encode_value)
        canonicalize = bind_canonicalizer(join.left_key_serde, binding.name)
        binding.add_store_reads(join.right.stores)
        binding.add_key_read(KeyRead(lambda: [subscriptions.roots]))

        def process(key: Any, request: bytes, timestamp: int, headers: Headers) -> None:
            kind, address, history_time = split_request(request)
            answer: tuple[bytes | None, bytes | None] = (None, None)
            if key is not None:
                raw_key, canonical = bytes(encode_key(key)), address
                if canonicalize:
                    canonical = address[: _PARTITION.size] + canonicalize(
                        address[_PARTITION.size :]
                    )
                is_subscribing = kind in (_SUBSCRIBE, _SUBSCRIBE_SILENTLY)
                if is_subscribing:
                    subscriptions.add(raw_key, canonical, address)
                else:
                    subscriptions.remove(raw_key, canonical)
                    if kind == _UNSUBSCRIBE:
                        return
                row = lookup(raw_key, key)
                if not row and kind == _SUBSCRIBE_SILENTLY:
                    return
                if row and row[1] > timestamp:
                    timestamp = row[1]
                if is_subscribing:
                    answer = (raw_key, row[0] if row else None)
            forward(address, _encode_answer(answer + history_time), timestamp, headers)

        return process


@dataclass(frozen=True)
class NotifySubscribers(Operator):
    """Takes the right table's updates. Past one page of subscribers, the rest are answered from
    a queue in the store, with commits between pages and before any other input."""

    join: ForeignKeyJoin

    def bind(self, binding: OperatorBinding) -> Update:
        join, task, forward = self.join, binding.task, binding.forward
        store = task.get_store(join.subscriptions).entry_store
        subscriptions, pending = Subscriptions(store), NotificationQueue(store, task.undo)
        encode_key = bind_key_encoder(join.right_key_serde, binding.name)
        encode_value = join.bind_right_values(binding).encode

        def take_page(update: Notification) -> tuple[list[bytes], Notification | None]:
            limit = min(PAGE_SIZE, _PAGE_BYTES // len(update.answer) + 1)
            addresses, rest = subscriptions.find(update.right_key, update.next_address, limit)
            return addresses, msgspec.structs.replace(update, next_address=rest) if rest else None

        def take_pending() -> tuple[list[Record[bytes, bytes]], bool]:
            if not pending:
                return [], False
            addresses, rest = take_page(update := pending.peek())
            pending.replace_first(rest)
            answer = (update.answer, update.timestamp, update.headers)
            return [Record(address, *answer) for address in addresses], bool(pending)

        def emit(answer: Record[bytes, bytes], _: Headers) -> None:
            forward(answer.key, answer.value, answer.timestamp, answer.headers)

        def describe(answer: Record[bytes, bytes]) -> Record[Any, Any]:
            left_key = answer.key[_PARTITION.size :]
            right_value = _decode_answer(answer.value).right_value
            return Record(left_key, right_value, answer.timestamp, answer.headers)

        timers = TimerService(binding, take_pending, emit, describe)

        def process(key: Any, old: Any, new: Any, timestamp: int, headers: Headers) -> None:
            if old is OUT_OF_ORDER:
                return
            raw_key = bytes(encode_key(key))
            answer = _encode_answer((raw_key, None if new is None else encode_value(new)))
            update = Notification(raw_key, b"", timestamp, headers, answer)
            if pending:  # it must not overtake an earlier update of this row
                pending.append(update)
                return
            addresses, rest = take_page(update)
            for address in addresses:
                forward(address, answer, timestamp, headers)
            if rest:
                pending.append(rest)
                task.defer(lambda: timers.fire([]))

        return process


@dataclass(frozen=True)
class ResolveAnswers(Operator):
    """Takes answers, back at the left table's task."""

    join: ForeignKeyJoin

    emits_updates = True

    def bind(self, binding: OperatorBinding) -> Forward:
        join, forward, name = self.join, binding.forward, binding.name
        get_left, get_result = join.left.bind(binding.task), join.results.bind(binding.task)
        decode_key = bind_codec(join.left_key_serde, name, is_key=True, target="store").decode
        canonicalize_left = bind_canonicalizer(join.left_key_serde, name)
        canonicalize_right = bind_canonicalizer(join.right_key_serde, name)
        encode_right_key = bind_key_encoder(join.right_key_serde, name)
        decode_right = join.bind_right_values(binding).decode
        task = binding.task
        history, left_values = join.bind_history(task)
        get_foreign_key = protect_argument(join.foreign_key)
        binding.add_store_reads(() if canonicalize_left else join.left.stores, _PARTITION.size)

        def process(address: bytes, data: bytes, timestamp: int, headers: Headers) -> None:
            raw_key = address[_PARTITION.size :]
            key = decode_key(raw_key)
            if canonicalize_left:
                raw_key = canonicalize_left(raw_key)
            answer = _decode_answer(data)
            answered_key, right = answer.foreign_key, answer.right_value
            if history and (
                update := history.advance(bytes(raw_key), max(answer.history_time, task.order_time))
            ):
                left = left_values.from_stored(update[1])
            else:
                row = get_left(raw_key, LATEST, key)
                left = row and row[0]
            if canonicalize_right and answered_key is not None:  # format 1 sent it as spelled
                answered_key = canonicalize_right(answered_key)
            foreign_key = None if left is None else get_foreign_key(left)
            if answered_key != (None if foreign_key is None else encode_right_key(foreign_key)):
                return
            result = None
            if left is not None and (right is not None or join.is_left):
                result = join.joiner(left, None if right is None else decode_right(right))
            if result is not None or get_result(raw_key, LATEST, key):
                forward(key, None, result, timestamp, headers)

        join.get_resolvers(binding.task)[binding.task.partition] = process
        return process
