"""The graph as plain data, and what follows from it. No I/O."""
