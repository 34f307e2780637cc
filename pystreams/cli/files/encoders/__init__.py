"""Converts parsed file content to the bytes that a topic's serde decodes."""
