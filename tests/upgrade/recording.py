"""What the release left in Kafka and on disk, and how to put it on another cluster.

A copy gets new topic ids, and new offsets since transaction markers are not copied. Wherever
format 1 stores either, `Recording.install` translates it. Nothing else is rewritten.
"""

import json
import time
from bisect import bisect_left
from compression import zstd
from pathlib import Path

import msgspec
import rocksdict

RECORDING_PATH = Path(__file__).with_name("format1.msgpack.zst")
_CHECKPOINT_PREFIX = b"\x01"


class RecordedMessage(msgspec.Struct, array_like=True):
    offset: int
    key: bytes | None
    value: bytes | None
    timestamp: int
    headers: list[tuple[str, bytes | None]]


class RecordedTopic(msgspec.Struct):
    settings: dict[str, str]
    partitions: list[list[RecordedMessage]]


class Recording(msgspec.Struct):
    application_id: str
    recorded_at: int
    identifiers: dict[str, str]  # of the cluster, and of each topic
    topics: dict[str, RecordedTopic]
    group_offsets: list[tuple[str, int, int, str]]  # topic, partition, offset, metadata
    files: dict[str, bytes]  # the state directory and the published Parquet files
    expected_output: dict[str, object]  # of an uninterrupted run over all of the input

    @staticmethod
    def load():
        return msgspec.msgpack.decode(zstd.decompress(RECORDING_PATH.read_bytes()), type=Recording)

    def save(self):
        RECORDING_PATH.write_bytes(zstd.compress(msgspec.msgpack.encode(self), 19))

    def install(self, cluster, *, with_state_directory):
        """Return the offset up to which the state directory has each (topic, partition)."""

        def rename(text):
            return text.replace(self.application_id, cluster.application_id)

        cluster.create_topics(
            {rename(name): (len(t.partitions), t.settings) for name, t in self.topics.items()}
        )
        new_identifiers = cluster.get_identifiers()

        def translate(text):
            for name, identifier in self.identifiers.items():
                text = text.replace(identifier, new_identifiers[rename(name)])
            return rename(text)

        age = time.time_ns() // 1_000_000 - self.recorded_at
        cluster.produce(
            (rename(name), number, *self._translate_message(name, message, translate, age))
            for name, topic in self.topics.items()
            for number, messages in enumerate(topic.partitions)
            for message in messages
        )
        cluster.set_group_offsets(
            {
                (rename(topic), number): (self._translate_offset(topic, number, offset), metadata)
                for topic, number, offset, metadata in self.group_offsets
            }
        )
        for name, content in self.files.items():
            if with_state_directory or not name.startswith("state/"):
                path = cluster.directory / rename(name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        return {
            (rename(topic), partition): offset
            for path in cluster.directory.glob("state/**/CURRENT")
            for topic, partition, offset in self._translate_checkpoints(path.parent, translate, age)
        }

    def _translate_offset(self, topic, partition, offset):
        return bisect_left(self.topics[topic].partitions[partition], offset, key=lambda m: m.offset)

    def _translate_message(self, topic, message, translate, age):
        key, value, timestamp = message.key, message.value, message.timestamp
        if topic.endswith(("-changelog", "-meta")):
            timestamp += age  # these carry the wall clock, which retention goes by
        if topic.endswith("-meta"):
            text = value.decode()
            if key != b"manifest":  # a copy of a committed offset
                source, _, partition = key.decode().split()
                offset, _, metadata = text.partition(" ")
                text = f"{self._translate_offset(source, int(partition), int(offset))} {metadata}"
            key, value = translate(key.decode()).encode(), translate(text).encode()
        return key, value, timestamp, message.headers

    def _translate_checkpoints(self, path, translate, age):
        database = rocksdict.Rdict(str(path), rocksdict.Options(raw_mode=True))
        entries = [item for item in database.items() if item[0].startswith(_CHECKPOINT_PREFIX)]
        for key, value in entries:
            checkpoint = json.loads(value)
            topic = next(t for t in self.topics if self.identifiers[t] in checkpoint["identity"])
            checkpoint["identity"] = translate(checkpoint["identity"])
            checkpoint["complete_at"] += age
            checkpoint["offsets"] = {
                number: self._translate_offset(topic, int(number), offset)
                for number, offset in checkpoint["offsets"].items()
            }
            database[key] = json.dumps(checkpoint).encode()
            yield from ((topic, int(n), offset) for n, offset in checkpoint["offsets"].items())
        database.close()
