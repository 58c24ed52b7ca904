"""The items of a row, in each layout. A reader returns them in COPY's text format."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache, partial
from itertools import compress

from darm_pg.loading.cells import NULL, BadCell, Converter, Memo, converter, tidy
from darm_pg.loading.columns import name_speller
from darm_pg.loading.header import Header
from darm_pg.loading.lists import list_reader
from darm_pg.loading.table import Batch, Row

ItemReader = Callable[[Row], list[str]]

KEY_HEADING = re.compile(
    r"(?i)(basket|bill|cart|client|cust|customer|invoice|member|order|receipt|row|session|ticket|trans|transaction|txn"
    r"|user)[ _.]?(id|no\.?|nr|num|number|#)?|t?id|index|unnamed: 0"
)
TOTAL = re.compile(r"(?i)(grand |sub)?totals?:?|sum|all|summe|gesamt")

_PRESENT = re.compile(r"(?i)true|t|yes|y|x|wahr|ja|vrai|oui|verdadero|s[ií]|[✓✔]")
_ABSENT = re.compile(r"(?i)|false|f|no|n|falsch|nein|faux|non|falso|nan|n/?a|<na>|null|none|[-–—?]")
_QUANTITY = re.compile(r"(?i)([-+−]?)([.,]?\d[\d.,' ]*)(e[-+]?\d+)?", re.ASCII)


def item_reader(header: Header, batch: Batch, rows: list[Row], spell: Converter) -> ItemReader:
    """`rows` are the first rows of data, which are in `batch`."""
    layout = header.layout
    if layout.matrix:
        return _matrix_reader(header, batch, rows, converter(spell, ()))
    if layout.items:
        return list_reader(header, batch, rows, spell)
    if layout.item:
        converters = [converter(name_speller(n, "--item", spell, is_padded=True), layout.nulls) for n in layout.item]
        columns = list(zip(header.items, converters, strict=True))
        return lambda row: [item for at, convert in columns if row[at] and (item := convert(row[at])) != NULL]
    return partial(_line_items, header.skipped[::-1], converter(spell, layout.nulls))


def _line_items(skipped: Sequence[int], convert: Converter, row: Row) -> list[str]:
    for at in skipped:
        row = row[:at] + row[at + 1 :]
    return list(filter(NULL.__ne__, map(convert, row)))


@lru_cache(1000)
def presence(text: str) -> bool | None:
    """Whether a matrix's cell says that the basket holds the item; None if it is no such cell."""
    if quantity := _QUANTITY.fullmatch(text):
        return quantity[1] in "+" and any(digit in quantity[2] for digit in "123456789")
    return True if _PRESENT.fullmatch(text) else False if _ABSENT.fullmatch(text) else None


def is_id_column(heading: str, cells: Collection[str]) -> bool:
    """Ids are numbers above 0 too, so they would pass as an item that is in every basket."""
    are_distinct = len(set(cells)) == len(cells) > 3
    if False in map(presence, cells):  # Only a row index starts at 0.
        return (are_distinct and len(cells) > 9) or (bool(KEY_HEADING.fullmatch(heading)) and len(set(cells)) > 2)
    return are_distinct or bool(KEY_HEADING.fullmatch(heading))


def _matrix_reader(header: Header, batch: Batch, rows: list[Row], convert: Converter) -> ItemReader:
    _check_headings(header, batch, rows)
    names = [NULL] * len(header.cells)
    for at in header.items:
        names[at] = convert(header.cells[at])
    unnamed = [at for at in header.items if not header.cells[at]]
    # Cut from each row, last first, so that the loops over the remaining cells run in C.
    others = sorted(set(range(len(names))).difference(header.items).union(unnamed), reverse=True)
    for at in others:
        del names[at]

    def read_cell(cell: str) -> bool:
        if (present := tidy(cell) not in header.layout.nulls and presence(tidy(cell))) is None:
            raise BadCell(cell, "")
        return present

    is_present = Memo(read_cell).__getitem__

    def read(row: Row) -> list[str]:
        cells = row.copy() if others else row
        for at in others:
            del cells[at]
        if unnamed and (stray := next((at for at in unnamed if tidy(row[at])), None)) is not None:
            raise BadCell("", f"column {stray + 1} has no heading. Name its item, or give --skip-column {stray + 1}.")
        try:
            return list(compress(names, map(is_present, cells)))
        except BadCell as error:
            at = next(at for at in header.items if row[at] == error.cell)
            raise BadCell(
                error.cell,
                f"{error.cell[:80]!r} is neither true, false nor a quantity. If it means absent, give --null VALUE. "
                f"If the row is a title or a total, skip or remove it. {_if_no_item(header, at)}",
            ) from None

    return read


def _check_headings(header: Header, batch: Batch, rows: list[Row]) -> None:
    if not header.start:
        return
    row = batch.rows[header.start - 1]
    headings = Counter(filter(None, (header.cells[at] for at in header.items)))
    if repeated := [heading for heading, count in headings.items() if count > 1]:
        raise batch.error(
            row,
            f"{headings[repeated[0]]} columns are named {repeated[0]!r}. Rename all but one. "
            "If the file has no header, give --no-header, and the items will be the columns' numbers.",
        )
    for at in header.items:
        heading = header.cells[at]
        if TOTAL.fullmatch(heading) or (heading and is_id_column(heading, [tidy(row[at]) for row in rows[:20]])):
            raise batch.error(
                row, f"{heading!r} looks like a column of ids or totals. {_if_no_item(header, at)} Else rename it."
            )


def _if_no_item(header: Header, at: int) -> str:
    name = shlex.quote(header.cells[at])
    return f"If {name} is no item, give --skip-column {at + 1}, or keep it with --basket {name} or --column {name}."
