"""Whole apps on a real broker, watched through a client that shares no code with them."""
