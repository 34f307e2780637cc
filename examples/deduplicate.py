"""Drop events whose key was seen in the last ten minutes."""

from datetime import timedelta

from pystreams import StreamsBuilder

builder = StreamsBuilder()
builder.stream("events").deduplicate(within=timedelta(minutes=10)).to("unique-events")
topology = builder.build()

if __name__ == "__main__":
    import time

    import demo

    start = int(time.time() * 1000) - 3_600_000
    events = [("a", "first", 0), ("a", "repeat", 1), ("b", "other", 20), ("a", "much later", 21)]
    demo.run(
        topology,
        partitions={"events": 1, "unique-events": 1},
        samples=[("events", key, text, start + minute * 60_000) for key, text, minute in events],
        outputs=["unique-events"],
    )
