"""Archive the topic of customers_avro.py to Parquet. It needs the `parquet` extra.

Two versions of the schema take turns in the topic, yet they make only two files. With no broker,
these go to a temporary directory and are printed. On Kafka they go to ./archive, or to ARCHIVE_URL,
which may be s3://bucket/prefix, until the app is interrupted.
"""

import os
from datetime import timedelta

from pystreams import KafkaStreams, StreamsBuilder, serdes

registry = os.environ.get("SCHEMA_REGISTRY_URL") or serdes.InMemoryRegistry()


def archive_to(url):
    builder = StreamsBuilder()
    # With no schema of its own, the serde reads each record as it was written.
    customers = builder.stream("customers", value_serde=serdes.Avro(registry=registry))
    # Files stay open for 15 minutes by default, which is long to watch.
    customers.to_parquet(url, tombstones="skip", max_age=timedelta(seconds=3))
    return builder.build()


topology = archive_to(os.environ.get("ARCHIVE_URL", "archive"))

if __name__ == "__main__":
    import asyncio
    import tempfile
    from pathlib import Path

    import customers_avro
    import pyarrow.parquet

    from pystreams.testing import TopologyTestDriver

    args = customers_avro.arguments()
    if servers := args.bootstrap_servers:
        asyncio.run(customers_avro.produce_samples(servers, registry))
        KafkaStreams(
            topology,
            application_id="archive-parquet",
            bootstrap_servers=servers,
            state_dir=args.state_dir,
        ).run()
    else:
        with tempfile.TemporaryDirectory() as directory:
            with TopologyTestDriver(archive_to(directory)) as driver:
                customers_avro.pipe_samples(driver, registry)
            for path in sorted(Path(directory).rglob("*.parquet")):
                print(path.relative_to(directory))
                for row in pyarrow.parquet.ParquetFile(path).read().to_pylist():
                    print(" ", row)
