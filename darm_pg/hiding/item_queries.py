"""The user's SQL behind --items-from and --involving, which is stored and run again for every release."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import psycopg
from psycopg.types.json import Jsonb

from darm_pg.db.connection import Connection, Database, scalar
from darm_pg.errors import UsageError
from darm_pg.hiding.respelling import respelled
from darm_pg.models.model import Model
from darm_pg.queries.subject import check_text

_SESSION = """
    SELECT jsonb_build_object(
        'search_path', (SELECT concat_ws(', ', string_agg(quote_ident(name), ', '), 'pg_temp')
                        FROM unnest(current_schemas(false)) name WHERE name NOT LIKE 'pg\\_temp\\_%'),
        'DateStyle', 'ISO, ' || split_part(current_setting('DateStyle'), ', ', 2),
        'TimeZone', current_setting('TimeZone'),
        'IntervalStyle', current_setting('IntervalStyle'),
        'standard_conforming_strings', current_setting('standard_conforming_strings'),
        'transform_null_equals', current_setting('transform_null_equals'))"""


class ItemQuery(NamedTuple):
    text: str
    session: dict[str, str]
    """The settings under which its author wrote it, so that it means the same whoever publishes."""

    @classmethod
    def written(cls, database: Database, text: str) -> ItemQuery:
        with database.transaction(pinned=False) as conn:
            return cls(check_text(str(text)).strip().rstrip("; \t\r\n"), scalar(conn, _SESSION))

    def to_json(self) -> Jsonb:
        return Jsonb(self._asdict())

    def items(self, conn: Connection, model: Model, known: Sequence[str], option: str) -> frozenset[str]:
        """Those of the `known` items that it returns. Call this as the schema's owner."""
        item_type = model.source.item_type
        try:
            returned = scalar(conn, "SELECT darm.returned_items(%s, %s)", [self.to_json(), str(item_type.name)])
        except psycopg.Error as error:
            if isinstance(error, psycopg.OperationalError):
                raise
            fix = f"Give one SELECT that changes nothing and returns one column: the items, of type {item_type.name}."
            if isinstance(error, psycopg.errors.InsufficientPrivilege):
                fix = "It runs as the role that owns the darm schema, which must be able to read all of its rows."
            raise UsageError(f"{option} {self.text!r} failed: {error.diag.message_primary}. {fix}") from None
        if item_type.form == "loose":
            returned = respelled(conn, model, returned, known).values()
        return frozenset(returned).intersection(known)
