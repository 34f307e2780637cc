import random

import pytest

from pystreams.errors import RecordTooLargeError
from pystreams.state.backend import MemoryBackend
from pystreams.state.btree import SortedItems
from pystreams.state.read_only import QueryStore
from tests.state.lifecycle import Lifecycle, open_store, set_step_size


def open_trees(store, _=None):
    return SortedItems(store, b"t", sort_key_length=1)


def select_items(model, low, high):
    return tuple(item for item in sorted(model.items()) if low <= item[0] < high)


@pytest.fixture(autouse=True)
def small_nodes(monkeypatch):
    monkeypatch.setattr("pystreams.state.btree.MAX_NODE_ITEMS", 4)
    set_step_size(monkeypatch, 3)


@pytest.mark.parametrize("seed", range(4))
def test_a_tree_equals_a_sorted_list(backend, seed):
    rng = random.Random(seed)
    run = Lifecycle(backend, rng, {}, open_trees, max_record_bytes=600)
    query = open_trees(QueryStore("store", run.store.committed))
    for _ in range(500):
        low = rng.randrange(300)
        high = low + rng.choice([1, 1, 1, 5, 20, 100 * (rng.random() < 0.2) + 1])
        times = sorted(rng.sample(range(low, high), rng.randint(0, min(high - low, 8))))
        items = tuple((time, rng.randbytes(rng.choice([1, 1, 200]))) for time in times)
        run.subject.replace(b"key", (low,), (high,), items)
        run.model = {t: v for t, v in run.model.items() if not low <= t < high} | dict(items)
        low, high = sorted([rng.randrange(400), rng.randrange(400)])
        for trees, model in ((run.subject, run.model), (query, run.committed)):
            assert trees.find(b"key", (low,), (high,)) == select_items(model, low, high)
            assert trees.find_last(b"key", (high,)) == (None, *select_items(model, 0, high))[-1]
        run.end_record()
    assert max(len(key) + len(value or b"") for key, value in run.changelog) <= 600
    run.subject.replace(b"key", (), (1000,), ())
    assert run.subject.roots.read_page(b"", None, False, 9) == []
    assert run.subject.nodes.read_page(b"", None, False, 9) == []


def test_any_prefix_of_the_changelog_holds_every_committed_item():
    store, changelog, committed = open_store(MemoryBackend(), []), {}, set()
    trees, times = open_trees(store), random.Random(0).sample(range(200), 200)
    for first in range(0, 200, 25):
        for time in times[first : first + 25]:
            trees.replace(b"key", (time,), (time + 1,), ((time, b""),))
        for key, value in store.seal().items():
            changelog[key] = value
            backend = MemoryBackend()
            backend.write(changelog, None)
            found = open_trees(open_store(backend, [])).find(b"key", (), (200,))
            assert committed <= {time for time, _ in found}
        store.confirm(b"")
        committed.update(times[first : first + 25])


def test_an_item_that_fits_no_changelog_record_is_refused():
    trees = open_trees(open_store(MemoryBackend(), [], 1000))
    trees.replace(b"key", (1,), (2,), ((1, bytes(900)),))
    trees.replace(b"key", (2,), (3,), ((2, bytes(900)),))
    with pytest.raises(RecordTooLargeError, match="changelog"):
        trees.replace(b"key", (3,), (4,), ((3, bytes(1000)),))
