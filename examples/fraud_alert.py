"""Raise one alert for a card that is used more than three times in a minute."""

from datetime import timedelta

from pystreams import StreamsBuilder, TumblingWindows

minutes = TumblingWindows(timedelta(minutes=1), grace=timedelta(seconds=5))

builder = StreamsBuilder()
(
    builder.stream("payments")
    .group_by(lambda payment_id, payment: payment["card"])
    .windowed_by(minutes, emit="final", idle_timeout=timedelta(seconds=30))
    .count()
    .to_stream()
    .filter(lambda window, uses: uses > 3)
    .map(lambda window, uses: (window.key, f"used {uses} times in a minute"))
    .to("fraud-alerts")
)
topology = builder.build()

if __name__ == "__main__":
    import time

    import demo

    start = (int(time.time()) // 60 - 10) * 60_000
    uses = [("visa-1", 1), ("visa-2", 5), *(("visa-1", second) for second in (9, 12, 20, 31))]
    uses += [("visa-1", 90), ("visa-2", 95)]
    demo.run(
        topology,
        partitions={"payments": 2, "fraud-alerts": 1},
        samples=[
            ("payments", f"p{number}", {"card": card}, start + second * 1000)
            for number, (card, second) in enumerate(uses)
        ],
        outputs=["fraud-alerts"],
    )
