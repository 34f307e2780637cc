"""A plain model of every operator, which shares no code with the library.

With no rules it must reproduce Java; each rule switches on one intended difference.
"""
