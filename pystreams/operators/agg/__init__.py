"""The operators of `agg(...)`: one for each kind of input or window."""
