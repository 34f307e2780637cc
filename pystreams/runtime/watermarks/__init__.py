"""Event-time progress across repartition topics."""
