"""Local state: store partitions, their checkpoints, and restoration from changelogs."""
