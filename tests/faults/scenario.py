"""Three instances of the app under test, their input, and the check of their results."""

import random
import uuid
from contextlib import ExitStack, suppress
from datetime import timedelta

from confluent_kafka.admin import AdminClient, NewTopic

from tests.cluster.process import AppProcess
from tests.faults import fault_injection
from tests.faults.model import Model
from tests.faults.outage_client import OutageTolerantClient
from tests.faults.shop import INPUTS, OUTPUTS, STORES, shop
from tests.faults.traffic import Traffic
from tests.helpers import DEADLINE, wait_until
from tests.servers.proxy import KafkaProxy

INSTANCE_INDEXES = (0, 1, 2)
PARTITION_COUNT = 3
SESSION_SECONDS = 3
TRANSACTION_TIMEOUT_SECONDS = 5
UNREPLICATED_BROKER = 3
TOMBSTONE_SECONDS = 10
_FREQUENT_COMPACTION = {
    "cleanup.policy": "compact",
    "segment.ms": "1000",
    "segment.index.bytes": "65536",
    "min.cleanable.dirty.ratio": "0.01",
    "file.delete.delay.ms": "100",
}
_SHORT_TOMBSTONE_RETENTION = {"delete.retention.ms": str(TOMBSTONE_SECONDS * 1000)}


class Scenario:
    """With one broker, each instance connects through its own proxy.

    With `under_replicated`, one output and one changelog have a single replica, and one input has
    two replicas and unclean leader election.
    """

    def __init__(
        self,
        cluster,
        directory,
        seed,
        *,
        standbys=0,
        fencing=True,
        under_replicated=False,
        commit_interval=0.15,
    ):
        self.cluster = cluster
        self.client = OutageTolerantClient(cluster.bootstrap_servers)
        self.name = f"shop{uuid.uuid4().hex[:8]}"
        self.random = random.Random(seed)
        self.traffic = Traffic(self.client, self.name, seed, max(0.25, commit_interval / 2))
        self.poll_interval = commit_interval / 3  # for conditions that send requests
        self._commit_interval = commit_interval
        self.directory = directory / self.name
        self.compacted_topic = f"{self.name}-inside-changelog"
        self.instances = {}  # by index; those that are expected to be alive
        self.proxies = {}
        self._standbys = standbys
        self._is_under_replicated = under_replicated
        self._patches = [
            (fault_injection.limit_request_rate, commit_interval),
            (fault_injection.shorten_thresholds,),
        ]
        if not fencing:
            self._patches.append((fault_injection.disable_fencing,))
        self._started = []
        self._stack = ExitStack()

    def __enter__(self):
        with ExitStack() as stack:
            stack.callback(self.client.close)
            self.directory.mkdir(parents=True)
            self._create_topics()
            if len(self.cluster.brokers) == 1:
                address = self.cluster.bootstrap_servers
                self.proxies = {
                    index: stack.enter_context(KafkaProxy(address)) for index in INSTANCE_INDEXES
                }
            stack.callback(self._kill_all)
            self.traffic.start()
            stack.callback(self.traffic.stop)
            self.recover()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, failure, *_):
        self._stack.close()
        if failure:
            for index, instance in self.instances.items():
                print(f"\nLast output of instance {index}:\n{''.join(instance.lines[-10:])}")

    @property
    def watched(self):
        return [self.traffic, *self.instances.values()]

    def choose_instance(self):
        return self.random.choice(sorted(self.instances))

    def state_dir(self, index):
        return self.directory / f"state-{index}"

    def start(self, index, *patches, **settings):
        proxy = self.proxies.get(index)
        self.instances[index] = instance = AppProcess(
            shop,
            self.name,
            before=[*self._patches, *patches],
            bootstrap_servers=proxy.address if proxy else self.cluster.bootstrap_servers,
            state_dir=self.state_dir(index),
            num_standby_replicas=self._standbys,
            commit_interval=timedelta(seconds=max(1, self._commit_interval)),
            session_timeout=timedelta(seconds=SESSION_SECONDS),
            transaction_timeout=timedelta(seconds=TRANSACTION_TIMEOUT_SECONDS),
            **settings,
        )
        self._started.append((index, instance))
        return instance

    def stop_or_kill(self, index):
        """Stop an instance cleanly or kill it, at random."""
        instance = self.instances.pop(index)
        if self.random.random() < 0.5:
            instance.stop()
        instance.kill()

    def recover(self):
        """Start the missing instances, and wait until all input so far is processed."""
        for index in sorted(set(INSTANCE_INDEXES) - self.instances.keys()):
            self.start(index)
        self.await_running()
        self.await_processed()

    def await_running(self):
        instances = self.instances.values()
        wait_until(
            lambda: all(i.state == "running" for i in instances),
            "all instances to run",
            *self.watched,
        )

    def await_processed(self):
        sources = [f"{self.name}.{topic}" for topic in INPUTS]
        self.client.await_processed(self.name, sources, *self.watched, interval=self.poll_interval)

    def check_results(self):
        """Return the differences from the model, and the number of output records."""
        self.traffic.stop()
        self.await_processed()
        self.traffic.close_windows()
        self.await_processed()
        model = Model(self.traffic.sent)
        with suppress(AssertionError):  # the comparison says what is missing
            wait_until(
                lambda: all(
                    len(self._read(t)) >= len(model.outputs[t]) for t in ("takings", "rollups")
                ),
                "the last windows",
                timeout=60,
                interval=3 * self.poll_interval,
            )
        self.await_running()
        stores = [
            instance.dump_stores(STORES, self.directory / f"stores-{index}.json")
            for index, instance in self.instances.items()
        ]
        for instance in self.instances.values():
            instance.stop()
        outputs = {topic: self._read(topic) for topic in OUTPUTS}
        return model.find_differences(outputs, stores), sum(map(len, outputs.values()))

    def _create_topics(self):
        configs = {f"{self.name}.{topic}": {} for topic in INPUTS + OUTPUTS}
        configs[self.compacted_topic] = _FREQUENT_COMPACTION
        # A replica that is down for longer than delete.retention.ms never gets the tombstones that
        # the leader has removed meanwhile, and serves the deleted rows if it becomes the leader.
        if len(self.cluster.brokers) == 1 or self._is_under_replicated:
            configs[self.compacted_topic] = _FREQUENT_COMPACTION | _SHORT_TOMBSTONE_RETENTION
        replicas = {}
        if self._is_under_replicated:
            scans, passages = f"{self.name}.scans", f"{self.name}.passages"
            replicas = dict.fromkeys([passages, self.compacted_topic], (UNREPLICATED_BROKER,)) | {
                scans: (1, 2)
            }
            configs[scans] = {"unclean.leader.election.enable": "true"}
        topics = [
            NewTopic(
                name,
                PARTITION_COUNT,
                replica_assignment=[[*replicas[name]]] * PARTITION_COUNT,
                config=config | {"min.insync.replicas": "1"},
            )
            if name in replicas
            else NewTopic(name, PARTITION_COUNT, config=config)
            for name, config in configs.items()
        ]
        admin = AdminClient({"bootstrap.servers": self.cluster.bootstrap_servers})
        for future in admin.create_topics(topics).values():
            future.result(DEADLINE)
        wait_until(
            lambda: configs.keys() <= self.client.list_topics().keys(), "the topics to exist"
        )
        self.client.get_end_offsets(*configs)

    def _read(self, topic):
        return [(item.key, item.value) for item in self.client.read(f"{self.name}.{topic}")]

    def _kill_all(self):
        for number, (index, instance) in enumerate(self._started):
            instance.kill()
            (self.directory / f"{number:03}-instance-{index}.log").write_text(instance.output)
