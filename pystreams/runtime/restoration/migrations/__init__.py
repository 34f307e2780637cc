"""The migration of stored data from format 1 to format 2. `migration.py` has the steps."""
