"""An app on a thread of the test's process, where the test can look inside it."""

import threading

from pystreams import KafkaStreams
from tests.helpers import DEADLINE, wait_until


class AppThread:
    def __init__(self, topology, **settings):
        self.app = KafkaStreams(topology, **settings)
        self.error = None
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.app.stop()
        self.thread.join(DEADLINE)

    @property
    def assignment(self):
        snapshot = self.app.get_snapshot()
        return snapshot and snapshot.assignment

    @property
    def tasks(self):
        assignment = self.assignment
        return assignment.active if assignment else set()

    def sum_counter(self, counter, label=None):
        by_label = self.app.metrics()[counter]
        return sum(by_label.values()) if label is None else by_label.get(label, 0)

    def require_alive(self):
        if not self.thread.is_alive():
            raise AssertionError("the app has ended") from self.error

    def await_state(self, state="running"):
        wait_until(lambda: self.app.state == state, f"the app to be {state}", self)
        return self

    def stop(self):
        self.app.stop()
        self._join()
        if self.error:
            raise self.error

    def await_failure(self, error_class):
        """Wait for the app to fail with an `error_class`, and return the error's message."""
        self._join()
        if not isinstance(self.error, error_class):
            raise AssertionError(f"expected a {error_class.__name__}") from self.error
        assert self.app.state == "failed"
        return str(self.error)

    def _join(self):
        self.thread.join(DEADLINE)
        assert not self.thread.is_alive(), "the app does not end"

    def _run(self):
        try:
            self.app.run()
        except Exception as error:
            self.error = error


def await_balanced_assignment(*apps):
    def is_balanced():
        task_counts = [len(each.tasks) for each in apps]
        generations = {each.assignment and each.assignment.generation.number for each in apps}
        is_stable = len(generations) == 1 and all(each.app.state == "running" for each in apps)
        return is_stable and min(task_counts) > 0 and max(task_counts) - min(task_counts) <= 1

    wait_until(is_balanced, "a balanced assignment", *apps)
