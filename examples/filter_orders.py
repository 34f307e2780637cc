"""Keep the large orders."""

from pystreams import StreamsBuilder

builder = StreamsBuilder()
builder.stream("all-orders").filter(lambda key, order: order["total"] >= 100).to("large-orders")
topology = builder.build()

if __name__ == "__main__":
    import demo

    demo.run(
        topology,
        partitions={"all-orders": 2, "large-orders": 2},
        samples=[("all-orders", "o1", {"total": 20}), ("all-orders", "o2", {"total": 250})],
        outputs=["large-orders"],
    )
