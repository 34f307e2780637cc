"""Status reports, lag, profiles and history, all collected outside the task thread."""
