"""One parser for each file format. Each yields numbered rows."""
