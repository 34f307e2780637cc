"""Sinks that write to systems other than Kafka: the `Sink` interface, SQL and Parquet."""
