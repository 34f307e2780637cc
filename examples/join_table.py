"""Give each order the address that its customer had at the time."""

from pystreams import StreamsBuilder

builder = StreamsBuilder()
addresses = builder.table("addresses")
orders = builder.stream("orders")
orders.join(addresses, lambda order, address: {**order, "ship_to": address}).to("shipments")
topology = builder.build()

if __name__ == "__main__":
    import time

    import demo

    now = int(time.time() * 1000)
    demo.run(
        topology,
        partitions={"addresses": 3, "orders": 3, "shipments": 3},
        samples=[
            ("addresses", "ada", "London", now),
            ("orders", "ada", {"item": "gears"}, now + 1),
            ("addresses", "ada", "Turin", now + 2),
            ("orders", "ada", {"item": "cards"}, now + 3),
        ],
        outputs=["shipments"],
    )
