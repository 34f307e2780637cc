"""Runs `application.py` on the release without reading its repartition topics."""

import sys

import application

from pystreams.transport.kafka.transport import KafkaTransport


class PausedPartitionReader:
    caught_up = True

    def take(self):
        return None

    def close(self):
        pass


def follow(transport, partition, offset, follow_unpaused=KafkaTransport.follow):
    if partition.topic.endswith("-repartition"):
        return PausedPartitionReader()
    return follow_unpaused(transport, partition, offset)


if __name__ == "__main__":
    KafkaTransport.follow = follow
    application.main(*sys.argv[1:])
