"""Changes to the state of a stopped application: rescaling, loading and importing."""
