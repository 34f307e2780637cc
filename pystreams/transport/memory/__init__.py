"""A partitioned log in this process, for tests and for runs with no broker."""

from pystreams.transport.memory.cluster import MemoryCluster
from pystreams.transport.memory.transport import MemoryTransport

__all__ = ["MemoryCluster", "MemoryTransport"]
