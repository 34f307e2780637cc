"""pystreams beside its peers on a real broker: `python -m benchmarks`. See docs/benchmarks.md."""
