from pystreams import create_topics


async def test_only_missing_topics_are_created(kafka, admin, topic):
    expected = {topic: 1, f"{topic}-new": 2}
    await create_topics(kafka, expected)
    found = admin.run(admin.describe_topics(list(expected)))
    assert {name: info.partitions for name, info in found.items()} == {topic: 3, f"{topic}-new": 2}
