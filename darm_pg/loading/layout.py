"""Where a table holds its baskets.

In every layout a row gives a key, some items and the further columns. The key is in the `basket` columns, or
else is the row's number. The items are in the `item` columns, or in a list in the `items` column, or in every
column that has no other use: by its heading in a `matrix`, and otherwise by its cell.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from darm_pg.errors import UsageError
from darm_pg.loading.cells import skeleton
from darm_pg.loading.columns import Column


@dataclass(frozen=True)
class Layout:
    basket: Sequence[str]
    item: Sequence[str]
    items: str | None
    matrix: bool
    basket_per_line: bool
    columns: Sequence[Column]
    skip_columns: Sequence[str]
    fill_down: Sequence[str]
    header: bool
    list_delimiter: str | None
    decimal_mark: str | None
    nulls: Collection[str]
    allow_blanks: bool

    def __post_init__(self) -> None:
        kinds = {"--item": self.item, "--items": self.items, "--matrix": self.matrix}
        given = [option for option, value in {**kinds, "--basket-per-line": self.basket_per_line}.items() if value]
        if len(given) > 1:
            raise UsageError(f"{given[0]} contradicts {given[1]}. Give one or the other.")
        if self.fill_down and not self.basket:
            raise UsageError("--fill-down needs --basket, to know where each basket ends.")
        if (self.basket or self.columns) and not self.has_columns:
            raise UsageError(
                "Say where the items are, with --item COL, --items COL or --matrix. "
                "For a basket per line, leave out --basket and --column."
            )
        if len(self.item) == 1 and not self.basket:
            raise UsageError("Line items need both --basket and --item. For a list in one cell, give --items COL.")
        if self.skip_columns and (self.item or self.items):
            raise UsageError(f"With {given[0]}, only the columns that you name are read. Leave out --skip-column.")
        if self.list_delimiter and not self.items:
            raise UsageError("--list-delimiter separates the lists of --items COL. For cells, give --delimiter.")
        if self.decimal_mark not in (None, "point", "comma"):
            raise UsageError(f"--decimal-mark {self.decimal_mark!r} is unknown. Give point or comma.")
        if wrong := [name for name in self.skip_columns if name.isdecimal() and not is_position(name)]:
            raise UsageError(f"--skip-column {wrong[0]} is no column. They are numbered from 1.")
        if not self.header and not all(map(is_position, self.headings)):
            raise UsageError(
                f"With --no-header, columns are numbers from 1, not {', '.join(self.headings)}. "
                "Write, for example, --basket 1 --item 2."
            )

    @property
    def has_columns(self) -> bool:
        """Otherwise each line is a basket, and lines differ in length."""
        return bool(self.item or self.items or self.matrix)

    @property
    def is_assumed(self) -> bool:
        """Nobody has said that each line is a basket, so the file should be checked for that."""
        return not self.has_columns and not self.basket_per_line

    @property
    def item_columns(self) -> Sequence[str]:
        return [self.items] if self.items else self.item

    @property
    def headings(self) -> list[str]:
        """Every column that is asked for by its heading."""
        return [
            *map(heading_of, (*self.basket, *self.item_columns)),
            *(column.heading for column in self.columns),
            *(name for name in self.skip_columns if not is_position(name)),
        ]

    def fills_down(self, heading: str) -> bool:
        return skeleton(heading) in map(skeleton, self.fill_down)


def heading_of(option: str) -> str:
    return option.removesuffix(":text")


def is_position(name: str) -> bool:
    return name.isdecimal() and int(name) > 0
