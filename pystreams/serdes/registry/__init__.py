"""Schema registries, and the framing that ties bytes to a registered schema."""
