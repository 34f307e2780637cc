"""The DSL. It only builds a graph."""
