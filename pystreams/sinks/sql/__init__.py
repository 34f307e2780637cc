"""The SQL sink, on SQLAlchemy."""
