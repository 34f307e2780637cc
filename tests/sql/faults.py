"""Kills and suspends instances, and restarts PostgreSQL, while rows are being written."""

import random
import signal
import time

from tests.cluster import launch
from tests.helpers import ms, wait_until
from tests.sql import application

_IDLE_TRANSACTIONS = (
    "SELECT pid, xact_start FROM pg_stat_activity "
    "WHERE state = 'idle in transaction' AND backend_xid IS NOT NULL"
)


class FaultRun:
    def __init__(self, fixture, server, database, events_per_fault, seed):
        self._fixture, self._server, self._database = fixture, server, database
        self._events_per_fault = events_per_fault
        self._random = random.Random(seed)
        self._apps = {}
        self.event_count = 0

    def run(self, kill_count, *, has_zombie=True):
        """Raise `AssertionError` unless the tables and the dead letters equal the model's."""
        self._database.execute(*application.CREATE_TABLES)
        self._fixture.create(partitions=4)
        for instance in "ab" if has_zombie else "a":
            self._start_instance(instance)
        faults = [self._kill_instance] * kill_count + [self._restart_database]
        faults += [self._suspend_instance] * has_zombie
        self._random.shuffle(faults)
        for fault in faults:
            self._send_events()
            fault()
        self._send_events()
        for _ in range(2):  # the counts pass two internal topics
            self._fixture.await_processed(*self._apps.values())
        for table, expected in application.compute_tables(self.event_count).items():
            actual = sorted(self._database.query(f"SELECT * FROM {table}"))
            assert actual == expected, f"{table} has {len(actual)} rows, expected {len(expected)}"
        rejected = sorted(event["id"] for _, event in self._fixture.read_output())
        assert rejected == list(filter(application.is_refused, range(self.event_count)))

    def _start_instance(self, instance):
        self._apps[instance] = self._fixture.spawn(
            application.write_all_tables,
            instance,
            before=[(launch.use_short_intervals,), (application.use_dead_letters,)],
            session_timeout=ms(6000),
            transaction_timeout=ms(5000),
        )

    def _count_rows(self):
        return self._database.count_rows("events")

    def _send_events(self):
        """Return once the first of them have reached the database."""
        row_count = self._count_rows()
        numbers = range(self.event_count, self.event_count + self._events_per_fault)
        self.event_count = numbers.stop
        events = map(application.create_event, numbers)
        self._fixture.send((event["customer"], event) for event in events)
        wait_until(lambda: self._count_rows() > row_count, "new rows", *self._apps.values())

    def _kill_instance(self):
        instance = self._random.choice(sorted(self._apps))
        time.sleep(self._random.uniform(0, 0.05))
        self._apps[instance].require_alive()
        self._apps[instance].kill()
        self._start_instance(instance)
        self._apps[instance].await_running()

    def _restart_database(self):
        self._server.stop()
        self._server.start()

    def _suspend_instance(self):
        """Suspend one in a database transaction, until the other has written all its rows."""
        zombie, successor = self._apps["a"], self._apps["b"]

        def suspend_in_transaction():
            numbers = range(self.event_count, self.event_count + 20)
            self.event_count = numbers.stop
            events = map(application.create_event, numbers)
            self._fixture.send((event["customer"], event) for event in events)
            time.sleep(self._random.uniform(0, 0.05))
            zombie.send_signal(signal.SIGSTOP)
            if transactions := set(self._database.query(_IDLE_TRANSACTIONS)):
                time.sleep(0.5)
                if transactions.intersection(self._database.query(_IDLE_TRANSACTIONS)):
                    return True
            zombie.send_signal(signal.SIGCONT)
            return False

        wait_until(suspend_in_transaction, "an open database transaction", zombie, successor)
        self._send_events()
        self._fixture.await_processed(successor)
        zombie.send_signal(signal.SIGCONT)
