"""Worker processes: start-up, supervision, signals and shutdown."""
