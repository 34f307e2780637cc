"""A plain producer and consumer, for programs that write or read an app's topics."""
