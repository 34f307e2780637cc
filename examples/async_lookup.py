"""Call a slow service for each record, many calls at a time, and keep the order."""

import asyncio
from datetime import timedelta

from pystreams import StreamsBuilder


async def locate(address):
    await asyncio.sleep(0.05)  # stands for an HTTP call
    return {"address": address, "network": address.rpartition(".")[0]}


builder = StreamsBuilder()
builder.stream("logins").map_values_async(
    locate, concurrency=500, timeout=timedelta(seconds=2), retries=3
).to("located-logins")
topology = builder.build()

if __name__ == "__main__":
    import demo

    demo.run(
        topology,
        partitions={"logins": 2, "located-logins": 1},
        samples=[("logins", "ada", "192.0.2.7")],
        outputs=["located-logins"],
    )
