"""The table in which the SQL sink stores its offsets."""

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Integer,
    MetaData,
    String,
    Table,
    and_,
    select,
)

from pystreams.sinks.base import SinkContext

OFFSETS_TABLE = "pystreams_offsets"


class StoredOffset:
    """One partition's row. It is keyed by topic id, since offsets restart in a recreated topic."""

    def __init__(self, context: SinkContext, schema: str | None) -> None:
        self._context = context
        self._table = table = Table(
            OFFSETS_TABLE,
            MetaData(schema=schema),
            Column("topic_id", String(128), primary_key=True),
            Column("partition_number", Integer, primary_key=True, autoincrement=False),
            Column("topic", String(249), nullable=False),
            Column("next_offset", BigInteger, nullable=False),
        )
        self._is_own_row = and_(
            table.c.topic_id == context.topic_id, table.c.partition_number == context.partition
        )

    def read(self, connection: Connection) -> int | None:
        query = select(self._table.c.next_offset).where(self._is_own_row)
        offset: int | None = connection.scalar(query)
        return offset

    def read_or_create(self, connection: Connection) -> int:
        """Create the table and the row if they are missing."""
        self._table.create(connection, checkfirst=True)
        if (offset := self.read(connection)) is not None:
            return offset
        context = self._context
        row = context.topic_id, context.partition, context.topic, 0
        connection.execute(self._table.insert().values(row))
        return 0

    def compare_and_set(self, connection: Connection, expected: int, offset: int) -> bool:
        """Return False if another offset is stored. Otherwise the row is locked until commit."""
        is_unchanged = self._table.c.next_offset == expected
        update = self._table.update().where(self._is_own_row, is_unchanged)
        return connection.execute(update.values(next_offset=offset)).rowcount == 1
