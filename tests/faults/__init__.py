"""Seeded faults against three instances on real Kafka: `python -m tests.faults --help`."""
