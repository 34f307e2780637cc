"""What the runtime needs from a log, and its two implementations."""
