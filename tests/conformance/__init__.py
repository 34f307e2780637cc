"""Compares pystreams with Java's Kafka Streams. See docs/conformance.md."""
