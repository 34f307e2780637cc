"""The transport for Apache Kafka 3.0 and later.

It uses aiokafka's wire types, SASL authenticators and record batches, but not its consumer or
producer, which cannot fence commits by generation and run Python code for every record.
"""

from pystreams.transport.kafka.transport import KafkaTransport

__all__ = ["KafkaTransport"]
