"""The table that a load creates or appends to."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from psycopg import sql

from darm_pg.db.connection import Connection, Quoted, joined, scalar
from darm_pg.errors import DarmError, UsageError
from darm_pg.models.catalog import MAX_NAME_BYTES, name_parts

_TIME_TYPES = ("date", "timestamp", "timestamptz")


def _is_reserved(schema: str) -> bool:
    """A table there would vanish with the session or with `uninstall`, or be left out of dumps."""
    return schema in ("darm", "information_schema") or schema.startswith("pg_")


@dataclass(frozen=True)
class Target:
    conn: Connection
    name: Quoted
    """Schema-qualified, and quoted by PostgreSQL."""
    is_new: bool

    @classmethod
    def resolve(cls, conn: Connection, table: str, *, append: bool, option: str = "--table") -> Target:
        """Read `table` as SQL would, under the role's search_path."""
        if len(parts := name_parts(conn, table)) not in (1, 2):
            raise UsageError(
                f"{option} {table!r} is not a table's name. Write NAME or SCHEMA.NAME, of at most "
                f"{MAX_NAME_BYTES} bytes each, in double quotes where SQL would need them."
            )
        # A role named darm has that schema first on its default search_path.
        schemas = parts[:-1] or scalar(conn, "SELECT pg_catalog.current_schemas(false)::text[]")
        if not (schemas := [schema for schema in schemas if not _is_reserved(schema)]):
            cause = f"Schema {parts[0]} is reserved" if len(parts) == 2 else "The search_path has no schema"
            raise UsageError(f"{cause}, so it cannot hold {table!r}. Write {option} SCHEMA.NAME with one of your own.")
        existing, found_in = conn.execute(
            "SELECT o.identity, o.schema FROM pg_catalog.pg_class c,"
            " pg_catalog.pg_identify_object(c.tableoid, c.oid, 0) o WHERE c.oid = pg_catalog.to_regclass(%s)",
            [sql.Identifier(*parts).as_string(conn)],
        ).fetchone() or (None, None)
        if existing and _is_reserved(found_in):
            raise UsageError(f"{table!r} means {existing} here. Give another {option}, or write SCHEMA.NAME.")
        if existing and not append:
            other_fix = "--append to add to it, or " if option == "--table" else ""
            raise DarmError(f"{existing} already exists. Give {other_fix}another {option}.")
        if existing:
            return cls(conn, Quoted(existing), is_new=False)
        name = scalar(conn, "SELECT pg_catalog.format('%%I.%%I', %s::text, %s::text)", [schemas[0], parts[-1]])
        return cls(conn, Quoted(name), is_new=True)

    def column_types(self) -> dict[str, str]:
        query = (
            "SELECT attname, pg_catalog.format_type(atttypid, atttypmod) FROM pg_catalog.pg_attribute"
            " WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        )
        return {name: spelled for name, spelled in self.conn.execute(query, [self.name])}  # noqa: C416

    def require_columns(self, names: Iterable[str]) -> None:
        present = self.column_types()
        if missing := [name for name in names if name not in present]:
            raise DarmError(
                f"{self.name} has no column {missing[0]}, only {', '.join(present)}. "
                "Add the column, or load into another table."
            )

    def require_whole_times(self, types: Mapping[str, str]) -> None:
        """PostgreSQL would drop a time of day or an offset that the column has no room for, unasked."""
        too_narrow = {"timestamp": ["date"], "timestamptz": ["date", "timestamp without time zone"]}
        for name, present in self.column_types().items():
            if present in too_narrow.get(types.get(name, ""), []):
                raise DarmError(
                    f"{name} is {present} in {self.name} but {types[name]} in the files, so part of each "
                    "value would be lost. Change the column's type, or load into another table."
                )

    def last_basket(self) -> int:
        """The highest basket number. Other loads wait until this one ends; the application does not."""
        if self.column_types()["basket"] not in ("integer", "bigint"):
            raise DarmError(
                f"{self.name} does not number its baskets, so rows cannot be added as new baskets. "
                "Name the files' key with --basket, or load into another table."
            )
        lock = "SELECT pg_catalog.pg_advisory_xact_lock(pg_catalog.hashtextextended('darm load ' || %s, 0))"
        self.conn.execute(lock, [self.name])
        return scalar(self.conn, sql.SQL("SELECT max(basket) FROM {}").format(self.name)) or 0

    def fill(self, types: Mapping[str, str], chunks: Iterable[str]) -> int:
        """Copy the chunks in, and return the number of rows. A new table is indexed afterwards."""
        if self.is_new:
            columns = [sql.SQL("{} {}").format(sql.Identifier(n), sql.SQL(t)) for n, t in types.items()]
            self.conn.execute(sql.SQL("CREATE TABLE {} ({})").format(self.name, joined(columns)))
        # FREEZE spares the first reader from rewriting every page.
        statement = sql.SQL("COPY {} ({}) FROM STDIN (FREEZE {})").format(
            self.name, joined([sql.Identifier(name) for name in types]), self.is_new
        )
        with self.conn.cursor() as cursor:
            with cursor.copy(statement) as copy:
                for chunk in chunks:
                    copy.write(chunk)
            return cursor.rowcount

    def require_filled(self, columns: Iterable[str]) -> None:
        """Filling down reaches only the rows that follow a value directly, so the others are looked for."""
        query = sql.SQL(
            "SELECT basket FROM {} WHERE xmin = pg_catalog.pg_current_xact_id()::xid AND basket IS NOT NULL"
            " GROUP BY basket HAVING count({}) NOT IN (0, count(*)) LIMIT 1"
        )
        for column in columns:
            if (basket := scalar(self.conn, query.format(self.name, sql.Identifier(column)))) is not None:
                raise DarmError(
                    f"--fill-down leaves {column} blank on some rows of basket {basket!r}. Sort the file so that "
                    "each basket's rows are together, with the filled row first."
                )

    def index(self, types: Mapping[str, str]) -> None:
        """Runs find changed baskets by key, and a window's edges by time."""
        for name in ["basket", *(name for name, spelled in types.items() if spelled in _TIME_TYPES)]:
            self.conn.execute(sql.SQL("CREATE INDEX ON {} ({})").format(self.name, sql.Identifier(name)))
        self.conn.execute(sql.SQL("ANALYZE {}").format(self.name))
