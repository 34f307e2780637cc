"""Interactive queries: reads of committed state from any thread."""
