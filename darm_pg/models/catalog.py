"""Looks up the tables, columns and types that a user names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import psycopg
from psycopg import sql

from darm_pg.db.connection import Connection, Quoted, scalar
from darm_pg.errors import UsageError
from darm_pg.models.source import Column, ValueType

MAX_NAME_BYTES = 63
INTEGERS = {"smallint", "integer", "bigint"}
_TEXTS = {"text", "character varying", "bpchar", "name"}
# Values of these types are equal exactly when their text is.
_EXACT = _TEXTS | {"uuid", "date", "boolean", "bytea", "oid", "time without time zone"}
_EXACT |= {"timestamp without time zone", "timestamp with time zone", "money", '"bit"', "bit varying"}


class Relation(NamedTuple):
    """A table or a view."""

    oid: int
    name: Quoted
    bare_name: str
    kind: str


def name_parts(conn: Connection, text: str) -> list[str]:
    """The parts of a dotted name as SQL reads it. There are none if it is no name, or one would be cut short."""
    try:
        parts: list[str] = scalar(conn, "SELECT pg_catalog.parse_ident(%s)", [text])
    except psycopg.errors.InvalidParameterValue:
        return []
    return parts if all(len(part.encode()) <= MAX_NAME_BYTES for part in parts) else []


def find_relation(conn: Connection, name: str, option: str) -> Relation:
    """The table as SQL would read its name, on the role's search_path; else the one spelled just so."""
    for spelling in (name, sql.Identifier(name).as_string(conn)):
        try:
            with conn.transaction():
                row = conn.execute(
                    """SELECT c.oid, format('%%I.%%I', n.nspname, c.relname), c.relname, c.relkind
                       FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                       WHERE c.oid = to_regclass(%s)""",
                    [spelling],
                ).fetchone()
        except (psycopg.errors.InvalidName, psycopg.errors.SyntaxError, psycopg.NotSupportedError):
            continue
        if row:
            return Relation(row[0], Quoted(row[1]), *row[2:])
    raise UsageError(
        f"{option} is {name!r}, but database {conn.info.dbname!r} has no such table. "
        "Check the spelling, and write SCHEMA.TABLE if it is not on the search_path."
    )


def column_names(conn: Connection, table: Relation) -> list[str]:
    query = "SELECT attname FROM pg_attribute WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
    return [name for (name,) in conn.execute(query, [table.oid])]


def column_named(names: Sequence[str], name: str) -> str | None:
    """The column that is spelled just so, else the one that SQL would take the name for."""
    as_sql_reads_it = name[1:-1].replace('""', '"') if name.startswith('"') else name.lower()
    return next((spelling for spelling in (name, as_sql_reads_it) if spelling in names), None)


def find_column(conn: Connection, table: Relation, name: str, option: str) -> Column:
    names = column_names(conn, table)
    if not (found := column_named(names, name)):
        raise UsageError(f"{option} is {name!r}, but the columns of {table.name} are: {', '.join(names)}.")
    ((type_oid, type_name, collation, is_virtual),) = conn.execute(
        """SELECT atttypid, format_type(atttypid, -1), nullif(attcollation, 0)::regcollation::text, attgenerated = 'v'
           FROM pg_attribute WHERE attrelid = %s AND attname = %s""",
        [table.oid, found],
    ).fetchall()
    if is_virtual:
        raise UsageError(
            f"{table.name}.{found} is a virtual generated column, which triggers cannot see. "
            "Make it STORED, or use the columns that it is computed from."
        )
    return Column(found, Quoted(type_name), _base_type(conn, type_oid), collation and Quoted(collation))


def has_unique_key(conn: Connection, table: Quoted, columns: Sequence[str]) -> bool:
    """Whether some of these columns have a unique index."""
    query = """SELECT true FROM pg_index
               WHERE indrelid = to_regclass(%s) AND indisunique AND indisvalid AND indkey[:indnkeyatts - 1]
                   <@ ARRAY(SELECT attnum FROM pg_attribute WHERE attrelid = indrelid AND attname = ANY (%s))"""
    return bool(scalar(conn, query, [table, list(columns)]))


def _base_type(conn: Connection, type_oid: int) -> Quoted:
    while underlying := scalar(conn, "SELECT typbasetype FROM pg_type WHERE oid = %s", [type_oid]):
        type_oid = underlying
    return Quoted(scalar(conn, "SELECT format_type(%s, -1)", [type_oid]))


def element_type(conn: Connection, type_name: str) -> Quoted | None:
    """The base type of an array type's elements; None for any other type."""
    element = scalar(conn, "SELECT oid FROM pg_type WHERE typarray = %s::regtype", [type_name])
    return _base_type(conn, element) if element else None


def key_type(conn: Connection, key: Column, header_key: Column) -> ValueType:
    """How two columns that refer to each other are compared. A key that stands alone is given twice."""
    for column in (key, header_key):
        if element_type(conn, column.base_type):
            raise UsageError(f"The key column {column.name} is an array. Name columns that hold one value each.")
    found = value_type(conn, key, _common_type(conn, key, header_key))
    query = "SELECT bool_or(NOT collisdeterministic) FROM pg_collation WHERE oid = ANY (%s::regcollation[])"
    if key.collation != header_key.collation and scalar(conn, query, [[key.collation, header_key.collation]]):
        raise UsageError(
            f"--basket {key.name} has collation {key.collation} but --header-key {header_key.name} has "
            f"{header_key.collation}, and the two disagree on which keys are equal. Give both the same collation."
        )
    if found.form == "loose":
        try:  # A build brings each basket's rows together by this hash.
            conn.execute(sql.SQL("SELECT hash_record(ROW(NULL::{}))").format(found.name))
        except psycopg.errors.UndefinedFunction:
            raise UsageError(
                f"The key column {key.name} has type {key.type}, whose values PostgreSQL cannot hash. "
                "Use another column, such as a stored generated one of type text."
            ) from None
    return found


def _common_type(conn: Connection, first: Column, second: Column) -> Quoted:
    query = sql.SQL("SELECT format_type(pg_typeof(coalesce(NULL::{}, NULL::{})), -1)")
    try:
        return Quoted(scalar(conn, query.format(first.base_type, second.base_type)))
    except psycopg.ProgrammingError:
        raise UsageError(
            f"--basket {first.name} is {first.type} but --header-key {second.name} is {second.type}, "
            "and the two cannot be compared. Name the columns that refer to each other, in the same order."
        ) from None


def value_type(conn: Connection, column: Column, type_name: Quoted) -> ValueType:
    try:
        conn.execute(sql.SQL("SELECT NULL::{} ORDER BY 1").format(type_name))
    except psycopg.errors.UndefinedFunction:
        raise UsageError(
            f"Column {column.name} has type {column.type}, whose values PostgreSQL cannot compare. "
            "Use another column, such as a stored generated one of type text."
        ) from None
    ((is_enum, is_collatable, operator_schema, is_deterministic),) = conn.execute(
        """SELECT t.typtype = 'e', t.typcollation <> 0,
                  (SELECT o.oprnamespace::regnamespace::text FROM pg_operator o
                   WHERE (o.oprname, o.oprleft, o.oprright, o.oprnamespace) = ('=', t.oid, t.oid, t.typnamespace)),
                  (SELECT collisdeterministic FROM pg_collation WHERE oid = %s::regcollation)
           FROM pg_type t WHERE t.oid = %s::regtype""",
        [column.collation, type_name],
    ).fetchall()
    is_exact = (is_enum or type_name in _EXACT) and is_deterministic is not False
    return ValueType(
        type_name,
        column.collation if is_collatable else None,
        Quoted(f"OPERATOR({operator_schema or 'pg_catalog'}.=)"),
        "integer" if type_name in INTEGERS else "exact" if is_exact else "loose",
    )
