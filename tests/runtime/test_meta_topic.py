import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from pystreams.errors import UnavailableError
from pystreams.record import TopicPartition
from pystreams.runtime.topics import meta_topic


def test_a_blocked_read_warns_against_aborting_the_transaction(monkeypatch):
    monkeypatch.setattr(meta_topic, "_STALL_TIMEOUT_SECONDS", -1)
    partition, transport = TopicPartition("app-meta", 0), AsyncMock()
    transport.list_offsets.side_effect = [{partition: 9}, {partition: 4}]
    transport.fetch_records.return_value = SimpleNamespace(records=[], next_offset=4)
    with pytest.raises(UnavailableError, match=r"offset 4.*may have been committed: do not abort"):
        asyncio.run(meta_topic.read_compacted(transport, partition))
