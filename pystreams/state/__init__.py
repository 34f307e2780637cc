"""Stores: typed views over write-back caches of objects, backed by RocksDB or memory."""
