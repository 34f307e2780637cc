"""Runs one system on one workload against Kafka, measures it and validates its output."""
