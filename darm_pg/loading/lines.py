"""Turns the rows of any layout into the lines of the new table, in COPY's text format."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from itertools import chain, groupby, repeat
from operator import itemgetter

from darm_pg.errors import DarmError, UsageError
from darm_pg.loading.cells import NULL, BadCell, Converter, Spellings, convert_all, converter, escaped, tidy
from darm_pg.loading.columns import ColumnType, name_speller, settle_type, stored_number_type
from darm_pg.loading.grids import is_on_first_rows_only
from darm_pg.loading.header import Header, find_header, shown
from darm_pg.loading.items import TOTAL, item_reader
from darm_pg.loading.layout import Layout, heading_of
from darm_pg.loading.recognising import confirm_basket_per_line, refuse_titles
from darm_pg.loading.table import Batch, Row, Table


class Lines:
    """What the files of one load share: the columns' types, and the last number given to a basket."""

    def __init__(self, layout: Layout, last_basket: int = 0) -> None:
        self.layout = layout
        self.last_basket = last_basket
        self.spellings = Spellings()
        # Under "C" the index builds several times as fast, and keys are equal in just the same cases.
        self.types = {"basket": 'text COLLATE "C"' if layout.basket else "bigint", "item": "text"}
        for column in layout.columns:
            if column.name in self.types:
                raise UsageError(
                    f"--column {column.heading!r} would be a second column named {column.name}. "
                    "Leave it out, or rename it in the file."
                )
            self.types[column.name] = "text"
        self.column_types: list[ColumnType] = []

    def copy_text(self, table: Table) -> Iterator[str]:
        header = find_header(table, self.layout)
        if not self.layout.has_columns:
            confirm_basket_per_line(table, header)
        elif self.layout.items and not (header.start or header.keys or self.layout.allow_blanks):
            refuse_titles(table, header)
        writer, last = None, None
        for batch in chain([table.first], table.rest):
            if rows := header.data_rows(batch, batch.rows[header.start if batch is table.first else 0 :]):
                writer = writer or _Writer(self, table, header, batch, rows)
                last = batch, rows[-1]
                yield writer.lines(batch, rows)
        if writer and last:
            writer.require_basket(*last, "a total")


class _Writer:
    """Converts one file's batches column by column, so that most loops over rows run in C."""

    def __init__(self, shared: Lines, table: Table, header: Header, batch: Batch, rows: list[Row]) -> None:
        self._shared, self._header = shared, header
        self._layout = layout = shared.layout
        spell_key = escaped if len(layout.basket) == 1 else _key_part
        self._keys = [converter(name_speller(name, "--basket", spell_key), layout.nulls) for name in layout.basket]
        self._further = self._further_converters(table, batch, rows)
        if len(layout.item) == 1:
            self._item = converter(name_speller(layout.item[0], "--item", shared.spellings.spell), layout.nulls)
        else:
            self._items = item_reader(header, batch, rows, shared.spellings.spell)
        headings = [*map(heading_of, layout.basket), *(column.heading for column in layout.columns)]
        positions = zip(headings, [*header.keys, *header.further], strict=True)
        self._above = {at: ("", NULL) for heading, at in positions if layout.fills_down(heading)}
        """For each column that is filled down, the basket and the value of the row above."""
        self.require_basket(batch, rows[0], "a title or a row of units")
        self._refuse_unfilled_columns(batch, rows)

    def lines(self, batch: Batch, rows: list[Row]) -> str:
        keys = self._basket_keys(batch, rows)
        further = [
            self._filled_down(at, keys, _column(batch, rows, at, convert))
            for at, convert in zip(self._header.further, self._further, strict=True)
        ]
        if len(self._layout.item) == 1:
            items = _column(batch, rows, self._header.items[0], self._item)
            return "\n".join(map("\t".join, zip(keys, items, *further, strict=True))) + "\n"
        ends = map("\t".join, zip(repeat(""), *further)) if further else repeat("")
        lines, read = [], self._items
        for row, key, end in zip(rows, keys, ends, strict=False):
            try:
                # A basket without items still counts in N.
                lines.append(f"{key}\t" + f"{end}\n{key}\t".join(read(row) or [NULL]) + f"{end}\n")
            except BadCell as error:
                raise batch.error(row, str(error)) from None
        return "".join(lines)

    def require_basket(self, batch: Batch, row: Row, suspicion: str) -> None:
        header, layout = self._header, self._layout
        labels = [*header.keys, *header.skipped, *([0] if layout.matrix else [])]
        is_total = len(layout.item) != 1 and any(TOTAL.fullmatch(tidy(row[at])) for at in labels if at < len(row))
        columns = header.items or [at for at in range(len(row)) if at not in header.skipped]
        is_empty = not any(tidy(row[at]).strip("-") for at in columns)
        if (is_empty or is_total) and not (layout.allow_blanks or layout.basket_per_line):
            raise batch.error(
                row,
                f"{shown(row)} {f'has no item, and may be {suspicion}' if is_empty else 'may be a total'}. "
                "Remove it, or give --allow-blanks if it belongs to a basket.",
            )

    def _basket_keys(self, batch: Batch, rows: list[Row]) -> list[str]:
        if not self._keys:
            first = self._shared.last_basket + 1
            self._shared.last_basket += len(rows)
            return list(map(str, range(first, first + len(rows))))
        parts = [
            self._filled_down(at, [""] * len(rows), _column(batch, rows, at, convert))
            for at, convert in zip(self._header.keys, self._keys, strict=True)
        ]
        keys = parts[0] if len(parts) == 1 else list(map("|".join, zip(*parts, strict=True)))
        for name, part in zip(map(heading_of, self._layout.basket), parts, strict=True):
            if NULL not in part:
                continue
            if not self._layout.allow_blanks:
                raise batch.error(
                    rows[part.index(NULL)],
                    f"{name} is blank, so the row belongs to no basket. If it continues the basket above, give "
                    f"--fill-down {shlex.quote(name)}. Remove it if it is a total, or give --allow-blanks to load "
                    "such rows with a NULL basket.",
                )
            keys = [NULL if cell == NULL else key for key, cell in zip(keys, part, strict=True)]
        return keys

    def _filled_down(self, at: int, keys: list[str], cells: list[str]) -> list[str]:
        """If the column is filled down, a blank takes the value above it within the same basket."""
        if at not in self._above:
            return cells
        basket, value = self._above[at]
        filled = []
        for key, cell in zip(keys, cells, strict=True):
            if cell != NULL or key != basket:
                basket, value = key, cell
            filled.append(value)
        self._above[at] = basket, value
        return filled

    def _refuse_unfilled_columns(self, batch: Batch, rows: list[Row]) -> None:
        """A filter on such a column would keep one item of each basket, and so lose every pair."""
        header = self._header
        unfilled = [
            (c, at) for c, at in zip(self._layout.columns, header.further, strict=True) if at not in self._above
        ]
        if self._layout.allow_blanks or not self._keys or not unfilled:
            return
        above = dict(self._above)
        keyed = zip(self._basket_keys(batch, rows), rows, strict=True)
        baskets = [[row for _, row in group] for _, group in groupby(keyed, itemgetter(0))]
        self._above = above
        for column, at in unfilled:
            if is_on_first_rows_only(baskets, at):
                raise DarmError(
                    f"{batch.source}: {column.heading} stands only on the first row of each basket, so a filter on it "
                    f"would lose the other items. Give --fill-down {shlex.quote(column.heading)}, or --allow-blanks "
                    "to keep the blanks."
                )

    def _further_converters(self, table: Table, batch: Batch, rows: list[Row]) -> list[Converter]:
        layout, settled = self._layout, self._shared.column_types
        converters = []
        for number, (column, at) in enumerate(zip(layout.columns, self._header.further, strict=True)):
            is_stored_number = at in table.number_columns
            if number == len(settled):
                cells = dict.fromkeys(map(tidy, dict.fromkeys(map(itemgetter(at), rows))))
                values = [cell for cell in cells if cell and cell not in layout.nulls]
                try:
                    settled.append(settle_type(column, values, layout.decimal_mark, is_stored_number=is_stored_number))
                except ValueError as error:
                    raise DarmError(f"{batch.source}: {error}") from None
                self._shared.types[column.name] = settled[number].sql
            is_number = is_stored_number and settled[number].sql == "numeric"
            converters.append(
                converter((stored_number_type(column) if is_number else settled[number]).spell, layout.nulls)
            )
        return converters


def _column(batch: Batch, rows: list[Row], at: int, convert: Converter) -> list[str]:
    try:
        return convert_all(convert, list(map(itemgetter(at), rows)))
    except BadCell as error:
        raise batch.error(next(row for row in rows if row[at] == error.cell), str(error)) from None


def _key_part(text: str) -> str:
    """Escaped so that the keys ("a|b", "c") and ("a", "b|c") stay apart when joined."""
    return escaped(text.replace("\\", "\\\\").replace("|", "\\|"))
