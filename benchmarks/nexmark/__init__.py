"""The Nexmark benchmark: 23 queries on the events of an auction site."""
