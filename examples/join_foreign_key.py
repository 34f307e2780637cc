"""Keep each product's listing up to date with its seller, whichever of them changes."""

from pystreams import StreamsBuilder

builder = StreamsBuilder()
builder.table("products").join(
    builder.table("sellers"),
    lambda product, seller: f"{product['name']}, sold by {seller}",
    foreign_key=lambda product: product["seller"],
).to_stream().to("listings")
topology = builder.build()

if __name__ == "__main__":
    import demo

    demo.run(
        topology,
        partitions={"products": 4, "sellers": 2, "listings": 1},
        samples=[
            ("sellers", "s1", "Acme"),
            ("products", "p1", {"name": "Anvil", "seller": "s1"}),
            ("products", "p2", {"name": "Rocket", "seller": "s1"}),
            ("sellers", "s1", "Acme Inc."),
        ],
        outputs=["listings"],
    )
