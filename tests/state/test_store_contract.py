"""Memory and RocksDB stores against one model."""

import os
import random
import sys
from datetime import timedelta

import pytest

from pystreams import serdes, stores
from pystreams.state.backend import MemoryBackend
from pystreams.state.buffered import BufferedStore
from pystreams.state.clock import Clock
from pystreams.state.entries import BYTES_FORMAT, ByteEntries
from pystreams.state.kinds import open_typed
from pystreams.state.layout import scan
from pystreams.state.read_only import QueryStore
from pystreams.state.typed import StoreContext
from tests.state.lifecycle import Lifecycle, open_store, set_step_size


def create_key(rng):
    return bytes(rng.choices(b"\x00ab\xff", k=rng.randrange(4)))


def select_range(entries, low, high, reverse):
    keys = (key for key in entries if low <= key and (high is None or key < high))
    return [(key, entries[key]) for key in sorted(keys, reverse=reverse)]


def open_typed_store(spec, backend):
    undo_log = []
    context = StoreContext("topic", undo_log, Clock(undo_log), int, int)
    return open_typed(spec, open_store(backend, undo_log), context)


@pytest.mark.parametrize("prefix", [b"", b"\x02"])
@pytest.mark.parametrize("seed", range(4))
def test_reads_see_every_layer(backend, seed, prefix, monkeypatch):
    set_step_size(monkeypatch, 3)
    rng = random.Random(seed)
    run = Lifecycle(backend, rng, {}, lambda store, _: ByteEntries(store, prefix))
    query = ByteEntries(QueryStore("store", run.store.committed), prefix)
    for _ in range(1000):
        for _ in range(rng.randrange(4)):
            key, value = create_key(rng), rng.choice([None, b"", rng.randbytes(2)])
            run.subject.put(key, value)
            run.model.pop(key, None) if value is None else run.model.update({key: value})
        if rng.random() < 0.02:
            assert not run.store.open_entries(prefix, BYTES_FORMAT).clear_page()
            run.model.clear()
        low, high = create_key(rng), rng.choice([None, create_key(rng)])
        reverse = rng.random() < 0.5
        for view, model in ((run.subject, run.model), (query, run.committed)):
            assert view.get(low) == model.get(low)
            if rng.random() < 0.3:
                found = list(scan(view, low, high, reverse=reverse, page_size=2))
                assert found == select_range(model, low, high, reverse)
        run.end_record()


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_store_that_serves_as_a_queue_loses_no_entry(backend, seed, reverse):
    rng = random.Random(seed)
    run = Lifecycle(backend, rng, {}, lambda store, _: ByteEntries(store))
    for number in range(1500):
        base = (1500 - number if reverse else number) // 8
        for _ in range(rng.randrange(3)):
            key = (base + rng.randrange(6)).to_bytes()
            run.subject.put(key, b"value")
            run.model[key] = b"value"
        for _ in range(rng.randrange(3)):
            low = rng.choice([b"", b"", b"\x01", base.to_bytes()])
            high = rng.choice([None, (base + rng.randrange(4)).to_bytes()])
            page = run.subject.read_page(low, high, reverse, 2)
            assert page == select_range(run.model, low, high, reverse)[:2]
            for key, _ in page[: rng.randrange(3)]:
                run.subject.put(key, None)
                del run.model[key]
        run.end_record()


@pytest.mark.parametrize("is_stack", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("commit_interval", [7, 1000])
def test_a_scan_does_not_pass_the_tombstones_that_the_previous_one_passed(
    backend, commit_interval, reverse, is_stack, monkeypatch
):
    keys, read_counts = [number.to_bytes() for number in range(1, 201)], []
    backend.write(dict.fromkeys(keys, b"value"), b"checkpoint")
    store = open_store(backend, [])
    entries = ByteEntries(store)

    def count_reads(*arguments, read_page=backend.read_page):
        read_counts.append(len(page := read_page(*arguments)))
        return page

    def pop_first():
        ((key, _),) = entries.read_page(b"", None, reverse, 1)
        entries.put(key, None)
        return key

    monkeypatch.setattr(backend, "read_page", count_reads)
    for index, key in enumerate(sorted(keys, reverse=reverse)):
        if is_stack:
            entries.put(top_key := b"\xff" if reverse else b"\x00", b"value")
            assert pop_first() == top_key
        assert pop_first() == key
        if index % commit_interval == 0:
            store.seal()
            store.confirm(b"checkpoint")
    assert sum(read_counts) < 10 * len(keys)


def test_only_committed_writes_reach_the_backend(backend):
    store = open_store(backend, [])
    entries = ByteEntries(store)
    entries.put(b"committed", b"1")
    store.seal()
    store.confirm(b"first")
    entries.put(b"sealed", b"2")
    store.seal()
    entries.put(b"dirty", b"3")
    store.flush()
    assert backend.read_page(b"", None, False, 9) == [(b"committed", b"1")]
    assert backend.checkpoint == b"first"


def test_an_entry_created_and_deleted_between_commits_is_never_logged(backend):
    store = open_store(backend, [])
    entries = ByteEntries(store)
    entries.put(b"a", b"1")
    store.seal()
    store.confirm(b"")
    store.evict()
    entries.put(b"b", b"2")
    entries.put(b"b", None)
    entries.put(b"a", None)
    assert store.seal() == {b"a": None}


def test_discard_frees_the_entries_of_a_cache_that_is_still_referenced(backend):
    store = open_store(backend, [])
    cache = store.open_entries(b"", BYTES_FORMAT)
    value = os.urandom(8)
    initial_reference_count = sys.getrefcount(value)
    cache.put(b"committed", value, 8, 8)
    store.seal()
    store.confirm(b"checkpoint")
    cache.put(b"uncommitted", value, 8, 8)
    store.clear()
    assert sys.getrefcount(value) == initial_reference_count


def test_an_interrupted_flush_leaves_the_old_checkpoint(backend, monkeypatch):
    def write_once(*arguments):
        monkeypatch.setattr(backend, "write", lambda *_: 1 / 0)
        write(*arguments)

    store, write = open_store(backend, []), backend.write
    entries = ByteEntries(store)
    for checkpoint, keys, value in ((b"first", [b"a"], b"1"), (b"second", [b"a", b"b"], b"2")):
        store.flush()
        for key in keys:
            entries.put(key, value)
        store.seal()
        store.confirm(checkpoint)
    monkeypatch.setattr("pystreams.state.layers.STEP_SIZE", 1)
    monkeypatch.setattr(backend, "write", write_once)
    with pytest.raises(ZeroDivisionError):
        store.flush(is_atomic=False)
    assert (backend.get(b"a"), backend.get(b"b"), backend.checkpoint) == (b"2", None, b"first")
    assert store.committed.read_page(b"", None, False, 9) == [(b"a", b"2"), (b"b", b"2")]


@pytest.mark.parametrize("seed", range(4))
def test_queries_and_restores_are_correct_between_the_pages_of_a_flush(backend, seed, monkeypatch):
    set_step_size(monkeypatch, 3)
    rng, store, model, changelog = random.Random(seed), open_store(backend, []), {}, []
    entries, write, checkpoints = ByteEntries(store), backend.write, []

    def write_and_check(changes, checkpoint):
        write(changes, checkpoint)
        checkpoints.append(checkpoint)
        expected_rows = sorted(model.items())
        if rng.random() < 0.3:  # a scan changes how the next flush is sorted
            assert list(scan(store.committed, b"", None, page_size=2)) == expected_rows
        assert all(store.committed.get(key) == model.get(key) for key, _ in changelog)
        crashed = MemoryBackend()
        crashed.write(dict(backend.read_page(b"", None, False, 99)), None)
        restored = BufferedStore("store", crashed)
        restored.replay(changelog[int(backend.checkpoint or 0) :], b"")
        restored.flush(is_atomic=False)
        assert crashed.read_page(b"", None, False, 99) == expected_rows

    monkeypatch.setattr(backend, "write", write_and_check)
    for _ in range(20):
        for _ in range(rng.randrange(30)):
            key, value = create_key(rng), rng.choice([None, rng.randbytes(2)])
            entries.put(key, value)
            model.pop(key, None) if value is None else model.update({key: value})
            if rng.random() < 0.05:
                store.evict()
        changelog += store.seal().items()
        store.confirm(b"%d" % len(changelog))
        if rng.random() < 0.5:
            store.flush(is_atomic=False)
    assert checkpoints.count(None) > 20


def test_typed_scans_in_both_directions(backend):
    store = open_typed_store(stores.key_value("store"), backend)
    for key in ("b", "ab", "a", "ac", "c"):
        store.put(key, key)
    store.delete("ac")

    def get_keys(rows):
        return [key for key, _ in rows]

    assert get_keys(store.all(reverse=True)) == ["c", "b", "ab", "a"]
    assert get_keys(store.range("ab", "b")) == ["ab", "b"]
    assert get_keys(store.range(None, "ab", reverse=True)) == ["ab", "a"]
    assert get_keys(store.prefix("a", reverse=True)) == ["ab", "a"]
    assert get_keys(store.range("c", "a")) == []


def test_object_keys_keep_their_spelling_and_match_a_prefix_of_it(backend):
    store = open_typed_store(stores.key_value("store", key_serde=serdes.Json()), backend)
    store.put({"shop": "a", "item": 1}, "first")
    store.put({"shop": "b", "item": 1}, "other")
    assert store.get({"item": 1.0, "shop": "a"}) == "first"
    ((key, value),) = store.prefix({"shop": "a"})
    assert (list(key), value) == (["shop", "item"], "first")


@pytest.mark.parametrize(
    ("prefix", "expected_keys"),
    [
        ([1], [[1, "a"], [1, "b"], [1]]),
        ([1, "a"], [[1, "a"]]),
        ([], [[1, "a"], [1, "b"], [1.5, "a"], [12, "a"], [1]]),
        ({"shop": 1}, [{"shop": 1, "item": 2}, {"shop": 1}]),
        ({"shop": 1, "item": 2}, [{"shop": 1, "item": 2}]),
        ({}, [{"shop": 12, "item": 23}, {"shop": 1, "item": 2}, {"shop": 1}]),
    ],
)
def test_a_json_prefix_matches_whole_numbers(backend, prefix, expected_keys):
    store = open_typed_store(stores.key_value("store", key_serde=serdes.Json()), backend)
    arrays = [[1], [1, "a"], [1, "b"], [1.5, "a"], [12, "a"]]
    for key in [*arrays, {"shop": 1}, {"shop": 1, "item": 2}, {"shop": 12, "item": 23}]:
        store.put(key, 0)
    assert [key for key, _ in store.prefix(prefix)] == sorted(expected_keys, key=store.encode_key)
    assert list(store.prefix(prefix, reverse=True)) == list(store.prefix(prefix))[::-1]


def test_a_store_may_change_during_a_scan(backend):
    store = open_typed_store(stores.key_value("store", key_serde=serdes.Int()), backend)
    for number in range(500):
        store.put(number, number)
    visited = [store.delete(key) or key for key, _ in store.all()]
    assert (visited, list(store.all())) == (list(range(500)), [])


def test_a_row_with_a_ttl_that_is_deleted_leaves_no_entry(backend):
    store = open_typed_store(stores.key_value("store", ttl=timedelta(days=30)), backend)
    store.put("key", "value")
    store.delete("key")
    assert store.entry_store.seal() == {}
