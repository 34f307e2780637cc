"""Turn a clickstream into visits: a user's clicks with less than half an hour between them."""

from datetime import timedelta

from pystreams import SessionWindows, StreamsBuilder

builder = StreamsBuilder()
(
    builder.stream("clicks")
    .group_by_key()
    .windowed_by(SessionWindows(timedelta(minutes=30), grace=timedelta(minutes=1)), emit="final")
    .count()
    .to_stream()
    .map(
        lambda visit, clicks: (
            visit.key,
            {"clicks": clicks, "minutes": (visit.end - visit.start) // 60_000},
        )
    )
    .to("visits")
)
topology = builder.build()

if __name__ == "__main__":
    import time

    import demo

    start = int(time.time() * 1000) - 3 * 3_600_000
    clicks = [("ada", 0), ("bob", 2), ("ada", 10), ("ada", 25), ("ada", 120)]
    demo.run(
        topology,
        partitions={"clicks": 1, "visits": 1},
        samples=[("clicks", user, "/", start + minute * 60_000) for user, minute in clicks],
        outputs=["visits"],
    )
