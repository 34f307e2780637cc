"""How pystreams behaves with much state, many partitions, crashes and long runs."""
