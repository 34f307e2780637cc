"""A join that would silently miss: its topics have 4 and 6 partitions. It is refused."""

from pystreams import StreamsBuilder

builder = StreamsBuilder()
accounts = builder.table("accounts")
# The fix: builder.stream("transfers").repartition().join(...)
builder.stream("transfers").join(accounts, lambda transfer, account: [transfer, account]).to(
    "audit"
)
topology = builder.build()

if __name__ == "__main__":
    import demo

    demo.run(
        topology,
        partitions={"transfers": 4, "accounts": 6, "audit": 1},
        samples=[],
        outputs=["audit"],
    )
