"""Takes a store through random rollbacks, commits, flushes, evictions and crashes."""

from copy import deepcopy

from pystreams.state.buffered import BufferedStore
from pystreams.state.undo import roll_back


def open_store(backend, undo_log, max_record_bytes=1 << 20):
    store = BufferedStore("store", backend)
    store.open_for_writing(undo_log, max_record_bytes)
    return store


def set_step_size(monkeypatch, step_size):
    for module in ("layers", "buffered"):
        monkeypatch.setattr(f"pystreams.state.{module}.STEP_SIZE", step_size)


class Lifecycle:
    """`model` is what the task should see, and `committed` what a query should."""

    def __init__(self, backend, rng, model, open_subject, max_record_bytes=1 << 20):
        self.rng, self.undo_log, self.model = rng, [], model
        self.store = open_store(backend, self.undo_log, max_record_bytes)
        self.open_subject = lambda: open_subject(self.store, self.undo_log)
        self.subject = self.open_subject()
        self.committed, self.sealed, self.before = deepcopy(model), None, deepcopy(model)
        self.changelog = []

    def end_record(self):
        store = self.store
        match self.rng.randrange(16):
            case 0 | 1:
                roll_back(self.undo_log, 0)
                self.model = self.before
            case 2 | 3 if self.sealed is None:
                self.changelog += store.seal().items()
                self.sealed = deepcopy(self.model)
            case 4 | 5 | 6 if self.sealed is not None:
                store.confirm(b"checkpoint")
                self.sealed, self.committed = None, self.sealed
            case 7:
                store.flush(is_atomic=self.rng.random() < 0.5)
            case 8 if self.rng.random() < 0.3:
                store.evict()
            case 9 if self.rng.random() < 0.1:
                store.open_for_writing(self.undo_log, store.max_record_bytes)
                self.model, self.sealed = deepcopy(self.committed), None
                self.subject = self.open_subject()
        self.undo_log.clear()
        self.before = deepcopy(self.model)
