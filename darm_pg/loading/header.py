"""Finds a table's header and the layout's columns in it, and tells the rows of data from the rest."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from operator import itemgetter

from darm_pg.loading.cells import BadCell, check_text, skeleton, tidy
from darm_pg.loading.layout import Layout, heading_of, is_position
from darm_pg.loading.table import HEAD_ROWS, Batch, Row, Table


@dataclass(frozen=True)
class Header:
    layout: Layout
    cells: Row
    """Without a header in the file, the columns' numbers."""
    start: int
    """Where the data starts in the first batch."""
    keys: list[int]
    items: list[int]
    """The columns that hold items; none if each line is a basket."""
    further: list[int]
    skipped: list[int]

    def data_rows(self, batch: Batch, rows: list[Row]) -> list[Row]:
        """Without blank rows and repeats of the header, and checked for cells that have shifted."""
        if not self.layout.has_columns:
            return [row for row in rows if any(map(tidy, row)) and not (self.start and row == self.cells)]
        width = len(self.cells)
        probe = (self.keys or self.items)[0]
        suspects = {"", self.cells[probe]}
        if set(map(len, rows)) == {width} and suspects.isdisjoint(map(tidy, set(map(itemgetter(probe), rows)))):
            return rows
        named = max(*self.keys, *self.items, *self.further, *(at for at, cell in enumerate(self.cells) if cell)) + 1
        needed = named
        while len(self.layout.item) > 1 and needed - 1 in self.items:
            needed -= 1  # Rows may stop after their last item.
        kept = []
        for row in rows:
            if len(row) <= probe or tidy(row[probe]) in suspects:
                is_repeat = self.start and all(map(str.__eq__, map(tidy, row), self.cells[:named]))
                if not any(map(tidy, row)) or (is_repeat and len(row) >= named):
                    continue
            if len(row) < needed or (len(row) != width and tidy("".join(row[named:]))):
                raise batch.error(
                    row,
                    f"{shown(row)} has {len(row)} cell(s) instead of {named}. "
                    "Quote cells that hold the separator or name it with --delimiter, and remove notes and totals.",
                )
            row.extend([""] * (width - len(row)))
            kept.append(row)
        return kept


def shown(row: Row) -> str:
    return textwrap.shorten(", ".join(repr(cell[:80]) for cell in row[:100]), 300, placeholder=" …")


def find_header(table: Table, layout: Layout) -> Header:
    batch = table.first
    head = batch.rows[:HEAD_ROWS] or [[]]
    if layout.header and (layout.headings or layout.matrix):
        row = head[0] if table.has_names else _likeliest_header(head, layout)
        cells, start = [tidy(cell) for cell in row], head.index(row) + 1
        try:
            check_text(", ".join(cells))
        except BadCell as error:
            if layout.matrix or not set(map(skeleton, layout.headings)) <= set(map(skeleton, cells)):
                raise batch.error(row, str(error)) from None
    else:
        start = int(table.has_names)
        filled = [row for row in head[start:] if tidy("".join(row))] or [[]]
        row = max(filled, key=len) if len(layout.item) > 1 else filled[0]
        cells = [str(number) if cell or layout.matrix else "" for number, cell in enumerate(row, 1)]

    def position(name: str, *, by_number: bool = not layout.header) -> int:
        if not by_number:
            return _position(batch, row, cells, name)
        if int(name) > len(cells) and layout.has_columns:
            raise batch.error(row, f"there is no column {name} among its {len(cells)}. Check --delimiter.")
        return int(name) - 1

    keys = [position(heading_of(name)) for name in layout.basket]
    items = [position(heading_of(name)) for name in layout.item_columns]
    further = [position(column.heading) for column in layout.columns]
    skipped = sorted({position(name, by_number=is_position(name)) for name in layout.skip_columns})
    if layout.matrix:
        # A first column without a heading is a row index, as pandas and R write it.
        used = {*keys, *further, *skipped, *table.index_columns, *([] if any(cells[:1]) else [0])}
        if not (items := [at for at in range(len(cells)) if at not in used]):
            raise batch.error(row, "no column is left for the items. Check --delimiter and --skip-column.")
    return Header(layout, cells, start, keys, items, further, skipped)


def _likeliest_header(head: list[Row], layout: Layout) -> Row:
    """The first row that holds every name asked for, or else is mostly filled. What stands above is a title."""
    if wanted := set(map(skeleton, layout.headings)):
        return max(head, key=lambda row: len(wanted.intersection(map(skeleton, row))))
    return first_full_row(head)


def first_full_row(rows: list[Row]) -> Row:
    filled = [sum(map(bool, map(tidy, row))) for row in rows]
    fullest = max(filled)
    return next(row for row, count in zip(rows, filled, strict=True) if 2 * count > fullest or not fullest)


def _position(batch: Batch, row: Row, cells: Row, name: str) -> int:
    exact = [at for at, cell in enumerate(cells) if cell == tidy(name)]
    found = exact or [at for at, cell in enumerate(cells) if skeleton(cell) == skeleton(name)]
    if len(found) > 1:
        raise batch.error(row, f"{len(found)} columns are named {name!r}. Rename all but one.")
    if not found:
        raise batch.error(
            row,
            f"there is no column {name!r} among {shown(cells)}. "
            "Name one of these; if they are not the columns, give --delimiter or --no-header.",
        )
    return found[0]
