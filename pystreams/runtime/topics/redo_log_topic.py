"""The temporary topics of a format migration and of a state change."""

import logging
from collections.abc import Iterable, Mapping

from pystreams.errors import StreamsError
from pystreams.operators.source_sink import get_max_record_bytes
from pystreams.transport.protocol import NewTopic, Transport

log = logging.getLogger(__name__)

_ENVELOPE_BYTES = 2048


def get_redo_log_topic(application_id: str) -> str:
    # No source pattern matches a name with this suffix.
    return f"{application_id}-format2-migration-repartition"


def get_change_log_topic(application_id: str) -> str:
    return f"{application_id}-state-change-repartition"


def define_redo_log_topic(name: str, configs: Iterable[Mapping[str, str]]) -> NewTopic:
    """`configs` are those of the topics whose records it must hold."""
    max_bytes = max(map(get_max_record_bytes, configs)) + _ENVELOPE_BYTES
    config = {
        "cleanup.policy": "delete",
        "retention.ms": "-1",
        "retention.bytes": "-1",
        "max.message.bytes": str(max_bytes),
    }
    return NewTopic(name, 1, config)


async def delete_redo_log_topic(transport: Transport, topic: str) -> None:
    try:
        await transport.delete_topics([topic])
    except StreamsError as error:
        log.warning("topic %r is no longer needed, and should be deleted: %s", topic, error)
