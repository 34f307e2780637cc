"""Decoding logs that a broker cannot be made to write on demand."""

import gzip
import random
import struct
import tracemalloc
from compression import zstd

import pytest
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.legacy_records import LegacyRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

from pystreams.errors import StreamsError, UnreadableBatchError
from pystreams.record import TopicPartition
from pystreams.transport.kafka.batch_decoder import decode_batches
from pystreams.transport.kafka.compression import CODECS, SizeLimitError, decompress

PARTITION = TopicPartition("log", 0)
GZIP, TRANSACTIONAL, CONTROL = 0x01, 0x10, 0x20


def decode(partition, offset, data, aborted, max_batch_bytes=1 << 20):
    return decode_batches(partition, offset, data, aborted, max_batch_bytes).records


def build_batch(offset, keys, producer=-1, attributes=0):
    builder = DefaultRecordBatchBuilder(2, 0, 0, producer, 0, 0, 1 << 20)
    for delta, key in enumerate(keys):
        builder.append(delta, 0, key, None, [])
    data = builder.build()
    struct.pack_into(">q", data, 0, offset)
    struct.pack_into(">h", data, 21, attributes)
    struct.pack_into(">I", data, 17, calc_crc32c(data[21:]))
    return bytes(data)


def build_marker(offset, producer, commit):
    return build_batch(offset, [struct.pack(">hh", 0, commit)], producer, TRANSACTIONAL | CONTROL)


def get_keys(fetched):
    return [record.key for record in fetched.records]


def test_a_control_batch_emptied_by_compaction_is_passed():
    log = [
        build_batch(0, [], 7, TRANSACTIONAL | CONTROL),
        build_batch(1, [b"aborted"], 7, TRANSACTIONAL),
        build_batch(2, [], 7, TRANSACTIONAL | CONTROL),
        build_marker(3, 7, commit=False),
        build_batch(4, [], 7, TRANSACTIONAL),
        build_batch(5, [b"kept"], 7, TRANSACTIONAL),
        build_batch(6, [], 7, TRANSACTIONAL | CONTROL),
    ]
    fetched = decode(PARTITION, 0, b"".join(log), [(7, 1)])
    assert (get_keys(fetched), fetched.next_offset) == ([b"kept"], 7)


def test_a_batch_truncated_by_the_fetch_size_is_left_for_the_next():
    fetched = decode(PARTITION, 0, build_batch(0, [b"a"]) + build_batch(1, [b"b"])[:-1], [])
    assert (get_keys(fetched), fetched.next_offset) == ([b"a"], 1)


def test_a_batch_that_does_not_decompress_is_located():
    fetched = decode(PARTITION, 4, build_batch(4, [b"plain"], attributes=GZIP), [])
    with pytest.raises(StreamsError, match="offset 4 of topic 'log' partition 0"):
        get_keys(fetched)


def test_a_header_name_that_is_not_text_is_located():
    builder = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 1000)
    builder.append(0, 0, None, None, [("name", None)])
    data = builder.build().replace(b"name", b"\xff\xff\xff\xff")
    struct.pack_into(">I", data, 17, calc_crc32c(data[21:]))
    with pytest.raises(StreamsError, match="offset 0 of topic 'log' partition 0"):
        get_keys(decode(PARTITION, 0, bytes(data), []))


def test_the_old_message_format_is_refused_by_name():
    builder = LegacyRecordBatchBuilder(1, 0, 1000)
    builder.append(0, 0, b"key", b"value")
    with pytest.raises(StreamsError, match=r"older than Kafka 0\.11"):
        decode(PARTITION, 0, bytes(builder.build()), [])


@pytest.mark.parametrize("seed", range(20))
def test_interleaved_transactions_return_only_what_was_committed(seed):
    rng = random.Random(seed)
    log, aborted, committed, open_offsets, offset = [], [], [], {}, 0
    while offset < 100 or open_offsets:
        producer = rng.randrange(4)
        if producer in open_offsets and (offset >= 100 or rng.random() < 0.4):
            commit, offsets = rng.random() < 0.5, open_offsets.pop(producer)
            committed += offsets if commit else []
            aborted += [] if commit else [(producer, offsets[0], offset)]
            log.append((offset + 1, build_marker(offset, producer, commit)))
        else:
            offsets = range(offset, offset + rng.randint(1, 3))
            (open_offsets.setdefault(producer, []) if producer else committed).extend(offsets)
            data = build_batch(
                offset, [b""] * len(offsets), producer, TRANSACTIONAL if producer else 0
            )
            log.append((offsets.stop, data))
        offset = log[-1][0]

    start = rng.randrange(offset)
    fetched = b"".join(data for end, data in log if end > start)
    relevant = [(producer, first) for producer, first, last in aborted if last >= start]
    fetched = decode(PARTITION, start, fetched, relevant)
    assert [record.offset for record in fetched.records] == sorted(
        o for o in committed if o >= start
    )
    assert fetched.next_offset == offset


def build_compressed_batch(codec, values):
    builder = DefaultRecordBatchBuilder(2, CODECS[codec], 0, -1, -1, -1, 1 << 30)
    for offset, value in enumerate(values):
        builder.append(offset, 0, None, value, [])
    return bytes(builder.build())


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_a_batch_is_decompressed_up_to_the_limit(codec):
    values = [bytes([index]) * 100_000 for index in range(5)]
    size = len(build_compressed_batch(None, values)) - 61  # without the header
    data = build_compressed_batch(codec, values)
    assert [record.value for record in decode(PARTITION, 0, data, [], size).records] == values
    with pytest.raises(UnreadableBatchError, match=f"offset 0 .* max_batch_bytes={size - 1}"):
        list(decode(PARTITION, 0, data, [], size - 1).records)


@pytest.mark.parametrize(("codec", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_the_limit_covers_all_frames_and_bounds_memory(codec, compress):
    frames = memoryview(compress(b"first") + compress(b"second"))
    assert b"".join(decompress(CODECS[codec], frames, 11)) == b"firstsecond"
    data = memoryview(compress(bytes(8 << 20)) * 100)
    tracemalloc.start()
    try:
        with pytest.raises(SizeLimitError):
            decompress(CODECS[codec], data, 10 << 20)
        assert tracemalloc.get_traced_memory()[1] < 30 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_incomplete_compressed_data_is_an_error(codec):
    data = bytearray(
        build_compressed_batch(codec, [random.Random(1).randbytes(500) * 9] * 50)[:-40]
    )
    struct.pack_into(">i", data, 8, len(data) - 12)
    struct.pack_into(">I", data, 17, calc_crc32c(data[21:]))
    with pytest.raises(UnreadableBatchError, match="does not decode"):
        list(decode(PARTITION, 0, bytes(data), []).records)
