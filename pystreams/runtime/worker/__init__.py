"""One worker's processing loop: task lifecycle, commits and periodic maintenance."""
