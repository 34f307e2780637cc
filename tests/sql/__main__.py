"""Checks `to_sql` under faults, and measures its speed, on real Kafka and PostgreSQL."""

import argparse
import os
import tempfile
import uuid
from contextlib import ExitStack, closing
from pathlib import Path

from tests.cluster.fixture import ClusterFixture
from tests.servers.kafka import KafkaCluster
from tests.servers.postgresql import PostgresServer
from tests.sql import application, speed
from tests.sql.database import TestDatabase
from tests.sql.faults import FaultRun


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.sql", description=__doc__)
    parser.add_argument("--only", choices=["faults", "speed"])
    parser.add_argument("--kills", type=int, default=20, help="SIGKILLs (default: 20)")
    parser.add_argument("--events-per-fault", type=int, default=20_000, metavar="N")
    parser.add_argument("--rows", type=int, default=1_000_000, help="per speed measurement")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = os.environ.get("PYSTREAMS_TEST_KAFKA")
        if not servers:
            (directory / "kafka").mkdir()
            cluster = KafkaCluster(directory / "kafka", benchmark=True)
            servers = stack.enter_context(cluster).bootstrap_servers
        server = stack.enter_context(PostgresServer(is_durable=True))
        database = stack.enter_context(closing(TestDatabase(server.url)))
        os.environ[application.URL_VARIABLE] = server.url
        print(f"PostgreSQL {database.query('SHOW server_version')[0][0]}", flush=True)

        def create_fixture():
            name, apps = f"sql{uuid.uuid4().hex[:10]}", stack.enter_context(ExitStack())
            return ClusterFixture(servers, name, directory, apps)

        if arguments.only != "speed":
            with closing(create_fixture()) as fixture:
                run = FaultRun(
                    fixture, server, database, arguments.events_per_fault, arguments.seed
                )
                run.run(arguments.kills)
            print(
                f"{run.event_count:,} events, {arguments.kills} SIGKILLs, a zombie and a database "
                "restart: the tables and the dead letters equal the model",
                flush=True,
            )
        if arguments.only != "faults":
            print_rates(create_fixture, server, database, arguments.rows)


def print_rates(create_fixture, server, database, row_count):
    cases = {"events": application.append_events, "latest": application.mirror_events}
    for table, topology in cases.items():
        database.execute(*application.CREATE_TABLES)
        rates = {"to_sql": speed.measure_sink(create_fixture(), server, topology, table, row_count)}
        for label, uses_copy in (("executemany", False), ("COPY", True)):
            database.execute(*application.CREATE_TABLES)
            rates[label] = speed.measure_bulk_load(server, table, row_count, uses_copy=uses_copy)
        figures = ", ".join(f"{label} {rate:,.0f}" for label, rate in rates.items())
        print(f"{topology.__name__}, rows a second: {figures}", flush=True)


if __name__ == "__main__":
    main()
