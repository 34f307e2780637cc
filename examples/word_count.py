"""Count words: in a file with no broker, or from a Kafka topic.

    python examples/word_count.py README.md
    python examples/word_count.py README.md --bootstrap-servers localhost:9092

On Kafka it reads `lines` and writes `word-counts` until it is interrupted. A file is optional
there: its lines are written to `lines` first.
"""

import argparse
import asyncio
import heapq
import itertools
import logging
import re
import sys

from pystreams import KafkaStreams, Producer, StreamsBuilder, create_topics, serdes
from pystreams.errors import StreamsError
from pystreams.testing import TopologyTestDriver

WORD = re.compile(r"\w+(?:'\w+)*")

builder = StreamsBuilder()
(
    builder.stream("lines", value_serde=serdes.String())
    .flat_map_values(lambda line: WORD.findall((line or "").lower()))
    .group_by(lambda key, word: word)
    .count(store="counts")
    .to_stream()
    .to("word-counts")
)
topology = builder.build()


def count_here(lines):
    with TopologyTestDriver(topology, partitions=3) as driver:
        topic = driver.input("lines")
        while batch := list(itertools.islice(lines, 1000)):
            with driver.backlog():
                for line in batch:
                    topic.pipe(None, line)
        for word, count in heapq.nlargest(10, driver.store("counts").all(), lambda row: row[1]):
            print(f"{count:7} {word}")


async def write_lines(lines, servers):
    await create_topics(servers, {"lines": 3, "word-counts": 3})
    async with Producer(servers, value_serde=serdes.String()) as producer:
        for line in lines:
            await producer.send("lines", None, line)


def main():
    parser = argparse.ArgumentParser(description="Count words.")
    parser.add_argument("file", nargs="?", help="UTF-8 text")
    parser.add_argument("--bootstrap-servers")
    parser.add_argument("--application-id", default="word-count")
    parser.add_argument("--state-dir")
    args = parser.parse_args()
    if not args.file and not args.bootstrap_servers:
        parser.error("give a file, or --bootstrap-servers")

    lines = open(args.file, encoding="utf-8-sig") if args.file else iter(())  # noqa: SIM115
    if not args.bootstrap_servers:
        count_here(lines)
        return
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    asyncio.run(write_lines(lines, args.bootstrap_servers))
    KafkaStreams(
        topology,
        application_id=args.application_id,
        bootstrap_servers=args.bootstrap_servers,
        state_dir=args.state_dir,
    ).run()


if __name__ == "__main__":
    try:
        main()
    except UnicodeDecodeError as error:
        sys.exit(f"error: the file is not UTF-8 text, so save it as that ({error})")
    except (StreamsError, OSError) as error:
        sys.exit(f"error: {error}")
