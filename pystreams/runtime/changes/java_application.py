"""What a stopped Java Kafka Streams application has left in the cluster. It is only read."""

import base64
import re
import struct
from collections.abc import Collection
from typing import NamedTuple

from pystreams.durations import NO_TIME
from pystreams.errors import UpgradeError
from pystreams.record import TopicPartition
from pystreams.runtime.changes.session import ChangeSession
from pystreams.runtime.topics.stopped_group import refuse_if_running
from pystreams.runtime.topics.upgrade_checks import has_unread_records

_METADATA_HEADER, _INT32, _INT64 = struct.Struct(">Bq"), struct.Struct(">i"), struct.Struct(">q")
# Foreign-key joins have repartition topics that end in "-topic".
_REPARTITION_SUFFIX = r"(-repartition|(?i:-subscription-(registration|response))(-\d{10})?-topic)"


class JavaCommit(NamedTuple):
    offset: int
    partition_time: int
    # By store, for EmitStrategy.onWindowClose(): the close time of its last emission.
    emitted_until: dict[str, int]


class JavaApplication:
    def __init__(
        self, session: ChangeSession, application_id: str, ignored: Collection[str]
    ) -> None:
        """`ignored` has names of stores and topics. Raise `ApplicationRunningError`."""
        self.id, self._session = application_id, session
        self._transport = transport = session.worker.transport
        refuse_if_running(transport, application_id)
        # Longer ids that start with this one: applications of pystreams, and so not Java's.
        others = [t.removesuffix("meta") for t in session.partition_counts if t.endswith("-meta")]
        others.append(f"{session.worker.config.application_id}-")
        prefixes = tuple(each for each in others if each[:-1].startswith(f"{application_id}-"))
        topics = [t for t in session.partition_counts if not t.startswith(prefixes)]
        name = f"{re.escape(application_id)}-(.+)"
        self.changelogs = {
            match[1]: topic
            for topic in topics
            if (match := re.fullmatch(f"{name}-changelog", topic))
            and {match[1], topic}.isdisjoint(ignored)
        }
        self.repartitions = [
            t for t in topics if re.fullmatch(name + _REPARTITION_SUFFIX, t) and t not in ignored
        ]
        self._initial_state = self._fetch_state()
        self.commits, self.end_offsets = self._initial_state

    def require_drained(self) -> None:
        for topic in self.repartitions:
            partitions = self._session.list_partitions(topic)
            if self._transport.run(has_unread_records(self._transport, self.id, partitions)):
                raise UpgradeError(
                    f"repartition topic {topic!r} has records that {self.id} has not processed. "
                    "Pause the producers of its input, run it until this topic has no lag, and "
                    f"stop it again. If the topic is another application's, give --ignore {topic}"
                )

    def require_unchanged(self) -> None:
        """A group that uses the streams protocol shows no members to this client."""
        refuse_if_running(self._transport, self.id)
        if self._fetch_state() != self._initial_state:
            raise UpgradeError(f"{self.id} has committed during the import: stop every instance")

    def _fetch_state(self) -> tuple[dict[TopicPartition, JavaCommit], dict[TopicPartition, int]]:
        session, transport = self._session, self._transport
        inputs, changelogs = (
            [partition for topic in topics for partition in session.list_partitions(topic)]
            for topics in (
                [*session.worker.layout.external, *self.repartitions],
                self.changelogs.values(),
            )
        )
        committed = transport.run(transport.fetch_committed_offsets(self.id, inputs, stable=True))
        commits = {p: _decode_commit(each.offset, each.metadata) for p, each in committed.items()}
        return commits, transport.run(
            transport.list_offsets(changelogs, "end")
        ) if changelogs else {}


def _decode_commit(offset: int, metadata: str) -> JavaCommit:
    """The metadata is Base64 of a version, the partition time and, from version 2 on, a count of
    (name's length, name, value). An offset that one of Kafka's tools has set has none."""
    if not metadata:
        return JavaCommit(offset, NO_TIME, {})
    try:
        data = base64.b64decode(metadata, validate=True)
        version, partition_time = _METADATA_HEADER.unpack_from(data)
        if version not in (1, 2):
            raise ValueError(f"version {version}")
        values, position = {}, _METADATA_HEADER.size + _INT32.size
        while position < len(data):
            name_start = position + _INT32.size
            name_end = name_start + _INT32.unpack_from(data, position)[0]
            values[data[name_start:name_end].decode()] = _INT64.unpack_from(data, name_end)[0]
            position = max(name_end, name_start) + _INT64.size
    except (ValueError, struct.error) as error:
        raise UpgradeError(
            f"the group's offsets have metadata that Kafka Streams did not write ({error}): "
            "--from takes the application.id of a Java Kafka Streams application"
        ) from error
    return JavaCommit(offset, partition_time, values)
