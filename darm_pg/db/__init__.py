"""Connections, roles and the `darm` schema. Alembic owns its tables, and `sql/` its views and functions."""
