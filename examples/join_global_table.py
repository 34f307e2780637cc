"""Join orders to addresses whose topic has another partition count, on a field of the order."""

from pystreams import StreamsBuilder

builder = StreamsBuilder()
addresses = builder.global_table("customer-addresses")
builder.stream("web-orders").join(
    addresses,
    lambda order, address: {**order, "ship_to": address},
    key=lambda order_id, order: order["customer"],
).to("web-shipments")
topology = builder.build()

if __name__ == "__main__":
    import demo

    demo.run(
        topology,
        partitions={"customer-addresses": 2, "web-orders": 5, "web-shipments": 1},
        samples=[
            ("customer-addresses", "ada", "London"),
            ("web-orders", "o1", {"customer": "ada", "item": "gears"}),
        ],
        outputs=["web-shipments"],
    )
