"""What members and the group's leader send each other in a rebalance."""

import zlib

import msgspec

from pystreams.runtime.assignment.assignor import ClientState, TaskAssignment
from pystreams.runtime.stop_offsets import StopOffsets
from pystreams.runtime.topics.manifest import FORMAT
from pystreams.topology.layout import TaskId


class Subscription(msgspec.Struct, rename={"layout_hash": "shape", "client_state": "candidate"}):
    """Later formats may only add fields, since versions meet in a rolling upgrade."""

    layout_hash: str  # equal for members whose task ids have the same inputs and stores
    planned_at: float
    tasks: list[TaskId]
    client_state: ClientState
    url: str | None  # where it answers queries
    nonce: str  # a join with unchanged data would not start a rebalance
    format: int = FORMAT
    stop_offsets: StopOffsets | None = None
    # The tasks that it may still commit, for as long as its member id is `owner_id`.
    owned: list[int] = []
    owner_id: str = ""


class AssignmentMessage(msgspec.Struct, rename={"layout_hash": "shape"}):
    layout_hash: str
    planned_at: float
    member_id: str  # the recipient; a static member's id changes when it restarts
    peers: dict[str, tuple[str | None, TaskAssignment]]  # each member's URL and tasks
    format: int = FORMAT
    stop_offsets: StopOffsets | None = None


def encode_message(message: msgspec.Struct) -> bytes:
    # The broker keeps all members' messages in one record, of at most a megabyte by default.
    return zlib.compress(msgspec.json.encode(message))


def decode_message[T](data: bytes, kind: type[T]) -> T:
    return msgspec.json.decode(zlib.decompress(data), type=kind)
