"""Reads a view's definition, and those of the views under it, down to tables, conditions and expressions."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NoReturn, TypeAlias

import psycopg
from psycopg import sql

from darm_pg.db.connection import Connection, Quoted, pin_settings, scalar
from darm_pg.errors import UsageError
from darm_pg.models import printed
from darm_pg.models.catalog import Relation, column_names, find_relation
from darm_pg.models.definition import current_view, use_search_path
from darm_pg.models.filters import functions_of, probing
from darm_pg.models.source import Reference, View

Columns: TypeAlias = dict[str, str]
"""The expression behind each column, over the tables' aliases."""
Scope: TypeAlias = dict[str, Columns]
"""By the name that a query gives to each thing in its FROM."""

_MOST_RESTORES = 4
_ONE_LINE_EACH = "Give the view a row for each line; darm-pg groups them by --basket, and counts a repeated item once."
_AS_A_TABLE = "Keep its rows in a table of your own, and mine that."
_CLAUSES = {
    "WITH": ("WITH", "Make each of its queries a view, or a subquery in FROM."),
    "UNION": ("UNION", "Make the tables partitions or children of one table, or give each a model."),
    "INTERSECT": ("INTERSECT", "Use a join."),
    "EXCEPT": ("EXCEPT", "Use a LEFT JOIN to a unique key, and IS NULL."),
    "VALUES": ("VALUES", "Put those rows in a table, or use CASE."),
    "DISTINCT": ("DISTINCT", _ONE_LINE_EACH),
    "GROUP": ("GROUP BY", _ONE_LINE_EACH),
    "HAVING": ("HAVING", _ONE_LINE_EACH),
    **dict.fromkeys(["LIMIT", "OFFSET", "FETCH"], ("LIMIT or OFFSET", "For the latest rows, use --window and --time.")),
    "FOR": ("a locking clause", "Leave it out."),
}
_IN_FROM = {
    "RIGHT": ("a RIGHT JOIN", "Write it as a LEFT JOIN."),
    "FULL": ("a FULL JOIN", "Use an inner join, or a LEFT JOIN to a unique key."),
    "LATERAL": ("LATERAL", "Use a join on equal columns. For an array of items, use --items."),
    "ONLY": ("ONLY", "Leave it out, and filter the rows with WHERE."),
    "TABLESAMPLE": ("TABLESAMPLE", "Filter on a hash of the basket key."),
}
_FLAGS = {
    ":hasAggs true": ("an aggregate function", _ONE_LINE_EACH),
    ":hasTargetSRFs true": ("a set-returning function, such as unnest", "Select the array itself, and use --items."),
}


@dataclass
class Joined:
    alias: str
    table: Relation
    on: list[str] | None = None
    """The conditions of its LEFT JOIN, if it has one."""


@dataclass
class Flattened:
    """The inner join of some tables, then LEFT JOINs to the others, then the conditions."""

    conn: Connection
    name: Quoted
    search_path: list[Quoted]
    tables: list[Joined] = field(default_factory=list)
    conditions: list[str] = field(default_factory=list)
    views: list[View] = field(default_factory=list)

    def refuse(self, construct: str, fix: str) -> NoReturn:
        raise UsageError(f"The view {self.name} uses {construct}, which darm-pg cannot keep current. {fix}")

    def filtered(self, view: Relation, where: Quoted | None) -> Columns:
        """Take in a view and a printed condition on it."""
        if where is None:
            return self._view(view)
        query, _ = self._reprinted(sql.SQL("SELECT * FROM {} WHERE {}").format(view.name, where))
        return dict(self._query(query))

    def _view(self, view: Relation) -> Columns:
        ((rule, tree, definition, schemas),) = self.conn.execute(
            """SELECT r.oid, ev_action::text, pg_get_viewdef(ev_class),
                      ARRAY(SELECT DISTINCT oprnamespace::regnamespace::text FROM pg_depend
                            JOIN pg_operator o ON (o.tableoid, o.oid) = (refclassid, refobjid)
                            WHERE (classid, objid) = (r.tableoid, r.oid) ORDER BY 1)
               FROM pg_rewrite r WHERE ev_class = %s AND rulename = '_RETURN'""",
            [view.oid],
        ).fetchall()
        self.search_path += [Quoted(schema) for schema in schemas if schema not in self.search_path]
        self._refuse_any(_CLAUSES, printed.words(definition))
        self._refuse_any(_FLAGS, tree)
        query, functions = self._reprinted(Quoted(definition.rstrip(";")))
        if functions != functions_of(self.conn, "pg_rewrite", rule):
            self.refuse(
                "an operator that another hides", "Write the comparison itself, not IS DISTINCT FROM, NULLIF or CASE."
            )
        self.views.append(self._recognisable(view.name))
        return dict(self._query(query))

    def _recognisable(self, name: Quoted) -> View:
        """A restore parses what was printed, and some things, such as IN on a varchar, then print otherwise."""
        view = current_view(self.conn, name)
        assert view
        with probing(self.conn):
            for restores in range(_MOST_RESTORES):
                definition = Quoted(scalar(self.conn, "SELECT pg_get_viewdef(%s::regclass)", [name]))
                name = Quoted(f"pg_temp.darm_restored_{restores}")
                use_search_path(self.conn, self.search_path)
                self.conn.execute(sql.SQL("CREATE VIEW {} AS {}").format(name, definition))
                use_search_path(self.conn, ())
                restored = current_view(self.conn, name)
                if not restored or restored.printed[0] in view.printed:
                    break
                view = view._replace(printed=view.printed + restored.printed)
        return view

    def _reprinted(self, query: sql.Composable) -> tuple[str, list[str]]:
        """The query and its functions. In a subquery, every version of PostgreSQL prints columns with their table."""
        with probing(self.conn):
            use_search_path(self.conn, self.search_path)
            try:
                self.conn.execute(sql.SQL("CREATE VIEW pg_temp.darm_view AS SELECT FROM ({}) whole").format(query))
            except psycopg.errors.UndefinedFunction as error:
                self.refuse(f"a name that this session cannot find ({error.diag.message_primary})", "Set search_path.")
            pin_settings(self.conn)
            ((rule, definition),) = self.conn.execute(
                "SELECT oid, pg_get_viewdef(ev_class) FROM pg_rewrite WHERE ev_class = 'pg_temp.darm_view'::regclass"
            ).fetchall()
            functions = functions_of(self.conn, "pg_rewrite", rule)
        return printed.enclosed(definition), functions

    def _query(self, query: str) -> list[tuple[str, str]]:
        """Its columns' names and expressions. In a subquery, two may have the same name."""
        self._refuse_any(_CLAUSES, printed.words(query))
        for without_effect in ("ORDER", "WINDOW"):
            query = printed.split(query, without_effect)[0]
        query, *where = printed.split(query, "WHERE")
        selected, *sources = printed.split(query.removeprefix("SELECT"), "FROM")
        if not sources:
            self.refuse("a SELECT without a table", "Put its row in a table.")
        scope: Scope = {}
        for source in printed.split(sources[0], ","):
            scope |= self._source(source)
        self.conditions += [one for condition in where for one in printed.conjuncts(_bound(condition, scope))]
        outputs = [printed.split(output, "AS") for output in printed.split(selected, ",") if output]
        return [(printed.unquoted(printed.words(output[-1])[-1]), _bound(output[0], scope)) for output in outputs]

    def _source(self, text: str) -> Scope:
        """One thing in a FROM: a join, a subquery, a view or a table."""
        words = printed.words(text)
        self._refuse_any(_IN_FROM, words)
        if words == ["(", ")"]:
            return self._join(printed.enclosed(text))
        if words[0] == "(":
            if "JOIN" in printed.words(inner := printed.enclosed(text)):
                self.refuse("an alias for a whole join", "Leave it out, and name the tables.")
            columns, (alias, *renaming) = self._query(inner), words[2:]
        elif words[1:2] == ["."] and words[3:4] != ["("]:
            columns, (alias, *renaming) = list(self._relation("".join(words[:3])).items()), words[3:] or words[2:]
        elif "(" in words[:4]:
            self.refuse("a function in FROM", "Join tables or views. For an array of items, use --items.")
        else:
            self.refuse(f"the internal table {words[0]}", _AS_A_TABLE)
        listed = printed.split(printed.enclosed(text[text.rindex(f"{alias}(") :]), ",") if renaming else []
        renamed = [(printed.unquoted(name), own) for name, (_, own) in zip(listed, columns, strict=False)]
        return {printed.unquoted(alias): dict(renamed + columns[len(listed) :])}

    def _relation(self, name: str) -> Columns:
        relation = find_relation(self.conn, name, "--table")
        if relation.kind == "v":
            return self._view(relation)
        if relation.kind not in ("r", "p") or relation.name.startswith("darm."):
            kind = {"m": "materialized view", "f": "foreign table"}.get(relation.kind, "internal table")
            self.refuse(f"the {kind} {relation.name}", _AS_A_TABLE)
        self.tables.append(Joined(alias := f"t{len(self.tables) + 1}", relation))
        return {column: Reference(alias, column).sql for column in column_names(self.conn, relation)}

    def _join(self, text: str) -> Scope:
        self._refuse_any(_IN_FROM, printed.words(text))
        left_text, rest = printed.split(text, "JOIN")
        rest, *on = printed.split(rest, "ON")
        right_text, *using = printed.split(rest, "USING")
        left = self._source(printed.split(printed.split(left_text, "LEFT")[0], "CROSS")[0])
        tables, conditions = len(self.tables), len(self.conditions)
        right = self._source(right_text)
        self.conditions += [one for condition in on for one in printed.conjuncts(_bound(condition, left | right))]
        for name in map(printed.unquoted, printed.split(printed.enclosed(using[0]), ",") if using else []):
            sides = (next(columns[name] for columns in side.values() if name in columns) for side in (left, right))
            self.conditions.append("({}) = ({})".format(*sides))
        if "LEFT" not in printed.words(left_text):
            return left | right
        if len(self.tables) > tables + 1:
            self.refuse("a LEFT JOIN to several tables at once", "LEFT JOIN each of them by itself.")
        optional = self.tables[-1]
        optional.on, self.conditions = self.conditions[conditions:], self.conditions[:conditions]
        return left | {alias: _if_matched(columns, optional) for alias, columns in right.items()}

    def _refuse_any(self, constructs: dict[str, tuple[str, str]], text: str | list[str]) -> None:
        for word, (construct, fix) in constructs.items():
            if word in text:
                self.refuse(construct, fix)


def _bound(text: str, scope: Scope) -> str:
    """An expression of one query, over the tables under it."""

    def replacement(reference: Reference) -> str | None:
        found = scope.get(reference.alias, {}).get(reference.column)
        # What is not a column, such as `o.*` or `o.ctid`, keeps an alias that no table has.
        return (
            f"unknown.{reference.column}" if found is None else found if printed.as_reference(found) else f"({found})"
        )

    return printed.substituted(text, replacement)


def equated_columns(table: Joined) -> list[Reference]:
    """The columns of a LEFT JOIN's table that its conditions set equal to something from elsewhere."""
    found = []
    for left, _, right in filter(None, map(printed.equality, table.on or [])):
        for own, other in ((left, right), (right, left)):
            column, _ = printed.cast_reference(own)
            if column and column.alias == table.alias and table.alias not in dict(printed.references(other)):
                found.append(column)
    return found


def _if_matched(columns: Columns, table: Joined) -> Columns:
    """Where a LEFT JOIN to a view finds no row, even the view's constants are NULL."""
    matched = " AND ".join(f"{column.sql} IS DISTINCT FROM NULL" for column in equated_columns(table)[:1])
    return {
        name: text if printed.as_reference(text) else f"CASE WHEN {matched} THEN {text} END"
        for name, text in columns.items()
    }
