"""Where a model's baskets come from, with every name and type resolved in the catalog."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from darm_pg.db.connection import Quoted


class Column(NamedTuple):
    name: str
    type: str
    base_type: str
    """The type under any domains, which the log tables use."""
    collation: str | None


class Tracked(NamedTuple):
    """A table whose changes a model needs, and the columns of it that matter."""

    table: Quoted
    columns: tuple[Column, ...]


class ValueType(NamedTuple):
    """How keys or items travel to the worker and when they are equal."""

    name: str
    collation: str | None
    equals: str
    """The type's equality operator, qualified."""
    form: Literal["integer", "exact", "loose"]
    """Values of a loose type can be equal though spelled differently, so only PostgreSQL can compare them."""


class Side(NamedTuple):
    """The table of line items or arrays, or the header table."""

    table: str
    columns: tuple[Column, ...]
    keys: tuple[str, ...]
    filter: str | None
    time: str | None
    functions: tuple[str, ...]
    """The signatures of the functions that the filter calls, other than PostgreSQL's own."""

    def column(self, name: str) -> Column:
        return next(column for column in self.columns if column.name == name)


class Source(NamedTuple):
    lines: Side
    header: Side | None
    item: str
    is_array: bool
    item_type: ValueType
    key_types: tuple[ValueType, ...]
    excluded: tuple[str, ...]
    time_zone: str

    @property
    def sides(self) -> tuple[Side, ...]:
        return (self.lines, self.header) if self.header else (self.lines,)

    @property
    def tracked(self) -> tuple[Tracked, ...]:
        columns: dict[str, dict[Column, None]] = {}
        for side in self.sides:
            columns.setdefault(side.table, {}).update(dict.fromkeys(side.columns))
        return tuple(Tracked(Quoted(table), tuple(used)) for table, used in columns.items())

    def option_naming(self, table: str) -> str | None:
        return "--table" if table == self.lines.table else "--header"

    def to_json(self) -> Any:
        return _as_json(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Source:
        def side(fields: dict[str, Any]) -> Side:
            columns = tuple(Column(**column) for column in fields["columns"])
            keys, functions = tuple(fields["keys"]), tuple(fields["functions"])
            return Side(fields["table"], columns, keys, fields["filter"], fields["time"], functions)

        return cls(
            side(data["lines"]),
            data["header"] and side(data["header"]),
            data["item"],
            data["is_array"],
            ValueType(**data["item_type"]),
            tuple(ValueType(**key_type) for key_type in data["key_types"]),
            tuple(data["excluded"]),
            data["time_zone"],
        )


def _as_json(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return {name: _as_json(field) for name, field in value._asdict().items()}
    return [_as_json(element) for element in value] if isinstance(value, tuple) else value
