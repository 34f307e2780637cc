"""Avro: schemas from several sources, and a binary codec that is generated for each schema.

fastavro is slower, even when it reads a batch as one array. It also coerces values that do not
fit the schema, accepts negative union indexes, and does not report the field that failed.
"""
