"""One partition of one sub-topology: its input queues, operators and error policy."""
