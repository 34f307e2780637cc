"""Seeded input, sent steadily while the faults happen."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.cluster.client import Client
from tests.faults.shop import INPUTS

USERS = [f"user-{number}" for number in range(40)]
_ITEMS = [f"item-{number}" for number in range(12)]
_TICKETS = 1000
_BATCH = 60
_HOUR = 3_600_000


class Traffic:
    """`sent` has each input's (key, value, timestamp) records, all acknowledged."""

    def __init__(self, client, name, seed, batch_seconds):
        self.sent = {topic: [] for topic in INPUTS}
        self._client, self._name = client, name
        self._batch_seconds = batch_seconds
        self._random = random.Random(seed)
        # A restarted broker expires a producer whose timestamps are a day old, and accepts
        # duplicates.
        self._start = self._time = (int(time.time()) * 1000 // _HOUR - 6) * _HOUR
        self._send_lock = threading.Lock()
        self._stopping = threading.Event()
        self._thread = ThreadPoolExecutor(1)

    def start(self):
        self._future = self._thread.submit(self._run)

    def stop(self):
        self._stopping.set()
        self._thread.shutdown()

    def require_alive(self):
        if self._future.done():
            self._future.result()

    @contextmanager
    def paused(self):
        with self._send_lock:
            yield

    def replace_producer(self):
        """After a truncation, the broker rejects the old producer's sequence numbers."""
        self._client = Client(self._client.servers)

    def close_windows(self):
        """A much later sale to each user ends all the windows before it."""
        self._time += _HOUR
        sales = [(f"last-{user}", user, self._time) for user in USERS]
        self._send(orders=sales, payments=[(order, 1, at) for order, _, at in sales])

    def _run(self):
        while not self._stopping.wait(self._batch_seconds):
            with self._send_lock:
                self._send(**self._generate_batch())

    def _generate_batch(self):
        rng, orders, payments, scans = self._random, [], [], []
        # Prices are sent first and precede the batch's views, so the two topics are in order.
        prices = [(item, rng.randint(1, 999), self._time + 1) for item in rng.sample(_ITEMS, 8)]
        views = []
        for _ in range(_BATCH):
            self._time = at = self._time + 10
            order = f"order-{at - self._start}"
            orders.append((order, rng.choice(USERS), at))
            if rng.random() < 0.9:
                payments.append((order, rng.randint(1, 999), at + rng.randrange(500)))
            scans.append((f"ticket-{rng.randrange(_TICKETS)}", at, at))
            views.append((f"view-{at - self._start}", rng.choice(_ITEMS), at))
        return {
            "prices": prices,
            "views": views,
            "orders": orders,
            "payments": payments,
            "scans": scans,
        }

    def _send(self, **batch):
        for topic, records in batch.items():
            self._client.send(f"{self._name}.{topic}", records)
            self.sent[topic] += records
