"""a worker's peak memory with many keys, behind a broker that stalls"""

import time

from benchmarks.harness.process import read_peak_memory_mib
from benchmarks.scale.disk import measure_disk_mib
from tests.helpers import wait_until
from tests.servers.proxy import KafkaProxy

DEFAULT_SIZE, SIZE_HELP = 20_000_000, "distinct keys"
KEYS_PER_RECORD = 100
_MULTIPLIER = 0x9E3779B97F4A7C15  # odd, so distinct numbers give distinct keys
_PRODUCE_API_KEY = 0
_STALL_SECONDS, _STALL_INTERVAL_SECONDS = 5, 20
_READ_TIMEOUT_SECONDS = 1800


def generate_keys(start):
    return [f"{n * _MULTIPLIER % 2**64:016x}" for n in range(start, start + KEYS_PER_RECORD)]


def build_key_count(builder, name):
    keys = builder.stream(f"{name}.in").flat_map_values(generate_keys).group_by(lambda _, key: key)
    keys.count(store="counts").to_stream().to(f"{name}.out")


def run_measurement(fixture, size):
    fixture.create(partitions=4)
    fixture.send((str(start), start) for start in range(0, size, KEYS_PER_RECORD))
    with KafkaProxy(fixture.client.servers) as proxy:
        app = fixture.spawn(build_key_count, before=(), bootstrap_servers=proxy.address)
        start_time = time.monotonic()
        while (written_count := sum(fixture.client.get_end_offsets(fixture.sink).values())) < size:
            proxy.intercept(
                _PRODUCE_API_KEY, lambda _, forward: time.sleep(_STALL_SECONDS) or forward()
            )
            time.sleep(_STALL_INTERVAL_SECONDS)
            app.require_alive()
            yield f"{written_count:,} written, peak {read_peak_memory_mib(app.pid):.0f} MiB"
        wait_until(
            lambda: fixture.sum_committed_offsets() == size // KEYS_PER_RECORD,
            "the input's end",
            app,
        )
        fixture.await_processed(app)
        peak_mib, seconds = read_peak_memory_mib(app.pid), time.monotonic() - start_time
        app.stop()
    _assert_each_key_counted_once(fixture, size)
    yield (
        f"{size:,} keys in {seconds:.0f} s: peak {peak_mib:.0f} MiB resident, "
        f"{measure_disk_mib(fixture.directory / 'a'):.0f} MiB on disk"
    )


def _assert_each_key_counted_once(fixture, size):
    counts, inverse = bytearray(size), pow(_MULTIPLIER, -1, 2**64)
    for message in fixture.client.iter_messages(fixture.sink, int, _READ_TIMEOUT_SECONDS):
        counts[int(message.key, 16) * inverse % 2**64] += message.value
    assert counts.count(1) == size
