"""Roles for tests. They belong to the whole server, so each has a name of its own and is dropped afterwards."""

import uuid
from contextlib import contextmanager
from typing import NamedTuple

import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo


class Account(NamedTuple):
    name: str
    dsn: str

    @property
    def quoted(self):
        return sql.Identifier(self.name).as_string()

    def execute(self, statement, parameters=None):
        with psycopg.connect(self.dsn, autocommit=True) as conn:
            cursor = conn.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else None


@contextmanager
def accounts(dsn):
    """Yields a function that creates a role which can log in to this database."""
    suffix = uuid.uuid4().hex[:8]
    with psycopg.connect(dsn, autocommit=True) as admin:

        def create(prefix):
            name = f"{prefix}_{suffix}"
            admin.execute(sql.SQL("CREATE ROLE {} LOGIN PASSWORD {}").format(sql.Identifier(name), suffix))
            return Account(name, make_conninfo(dsn, user=name, password=suffix))

        try:
            yield create
        finally:
            query = "SELECT oid::regrole::text FROM pg_roles WHERE rolname LIKE %s"
            for (role,) in admin.execute(query, [f"%{suffix}"]).fetchall():
                admin.execute(f"DROP OWNED BY {role} CASCADE; DROP ROLE {role}")
