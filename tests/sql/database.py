"""What a user does to a database from outside the app."""

import sqlalchemy


class TestDatabase:
    __test__ = False

    def __init__(self, url):
        self.url = url
        self._engine = sqlalchemy.create_engine(url, pool_pre_ping=True)

    def execute(self, *statements):
        with self._engine.execution_options(no_parameters=True).begin() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)

    def query(self, statement):
        with self._engine.execution_options(no_parameters=True).connect() as connection:
            return [tuple(row) for row in connection.exec_driver_sql(statement)]

    def count_rows(self, table):
        return self.query(f"SELECT count(*) FROM {table}")[0][0]

    def close(self):
        self._engine.dispose()
