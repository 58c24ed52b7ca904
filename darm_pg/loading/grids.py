"""Recognises the layouts whose rows have equal width: a matrix, lists, several item columns and line items."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import filterfalse, groupby

from darm_pg.loading.cells import tidy
from darm_pg.loading.header import first_full_row
from darm_pg.loading.items import KEY_HEADING, TOTAL, is_id_column, presence
from darm_pg.loading.lists import is_bracketed, separators_in
from darm_pg.loading.table import Row

NUMBERED_HEADING = re.compile(r"(?i)(item|product|article|sku|col|column|v|x)[ _.#]?\d+")
ITEMS_HEADING = re.compile(r"(?i)(item|product|basket|transaction|article|description|sku)s?([ _]?(list|name))?")

_ITEM_WORD = re.compile(r"(?i)item|product|artic|artik|sku|stock ?code|descr")
_MEASURE_WORD = re.compile(r"(?i)price|quantity|qty|count\b|total|amount")
_CUSTOMER_WORD = re.compile(r"(?i)client|cust|member|user")
_NUMBER_OR_DATE = re.compile(r"[-+]?\d[-\d.,:/ T]*")
_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}.*")
_DIGIT = re.compile(r"\d")
_MOST_TITLES = 10
_ENOUGH_ROWS = 20
_LIKELY_KEY_COLUMNS = 30


@dataclass(frozen=True)
class Finding:
    layout: str
    options: list[str]


@dataclass(frozen=True, eq=False)
class _Column:
    position: int
    heading: str
    """Its number, in a file without a header."""
    cells: Sequence[str]

    @property
    def is_named_as_key(self) -> bool:
        return bool(KEY_HEADING.fullmatch(self.heading))

    @property
    def repeats(self) -> bool:
        return len(set(self.cells)) < len(self.cells)


@dataclass(frozen=True)
class Grid:
    """Rows of equal width, less a few odd ones such as a title or a total."""

    top: Row
    columns: list[_Column]
    has_header: bool

    @classmethod
    def of(cls, rows: list[Row], skipped: Collection[int], *, has_names: bool) -> Grid | None:
        width = len(rows[len(rows) // 2])
        even = [row for row in rows if len(row) == width]
        top = even[0] if has_names else first_full_row(even[:_MOST_TITLES])
        body = [row for row in even[even.index(top) + 1 :] if not TOTAL.fullmatch(row[0])]
        if not body or len(even) < 0.8 * (len(rows) - min(rows.index(top), _MOST_TITLES // 2)):
            return None
        body = [row for row in body if row != top] or body
        positions = [at for at in range(width) if at not in skipped and any(row[at] for row in even)]
        if not (has_header := has_names or _is_header(top, body, positions)):
            top, body = even[0], even
        columns = [_Column(at, top[at] if has_header else str(at + 1), [row[at] for row in body]) for at in positions]
        return cls(top, columns, has_header)

    def finding(self, delimiter: str) -> Finding | None:
        found = _matrix(self) or _lists(self) or _wide(self) or _line_items(self, delimiter)
        return found and Finding(found.layout, ["--no-header"] * (not self.has_header) + found.options)


def are_numbers(cells: Iterable[str]) -> bool:
    return all(map(_NUMBER_OR_DATE.fullmatch, cells))


def each(option: str, values: Iterable[str]) -> list[str]:
    return [word for value in values for word in (option, value)]


def is_on_first_rows_only(baskets: Sequence[Sequence[Row]], at: int) -> bool:
    longer = [rows for rows in baskets if len(rows) > 1]
    is_usual = 2 * sum(bool(tidy(rows[0][at])) for rows in longer) > len(longer)
    return is_usual and not any(tidy(row[at]) for rows in longer for row in rows[1:])


def _is_header(top: Row, body: list[Row], positions: list[int]) -> bool:
    is_apart = set(filter(None, top)).isdisjoint(cell for row in body for cell in row)
    patterns = (KEY_HEADING, NUMBERED_HEADING, ITEMS_HEADING)
    if is_apart and any(pattern.fullmatch(cell) for cell in top for pattern in patterns):
        return not any(NUMBERED_HEADING.fullmatch(cell) for cell in body[0])
    if _are_padded([[row[at] for at in positions] for row in body]):
        return False
    codes = (at for at in positions if body[0][at] and all(_DIGIT.search(row[at]) for row in body if row[at]))
    if is_apart and any(not _DIGIT.search(top[at]) for at in codes):
        return True
    marks = [presence(row[at]) for row in body for at in positions[1:]]
    return set(marks) == {True, False} and len(set(top)) >= len(positions) and not set(top) <= {"0", "1", ""}


def _are_padded(rows: Sequence[Sequence[str]]) -> bool:
    """Baskets of several sizes, each followed by blanks or zeros."""
    cells = {cell for row in rows for cell in row}
    gap = "" if "" in cells else "0"
    sizes = {sum(cell != gap for cell in row) for row in rows}
    is_packed = all(not any(cell != gap for cell in row[row.index(gap) :]) for row in rows if gap in row)
    return is_packed and len(sizes) > 2 and len(cells) > 3


def _rows(columns: Sequence[_Column]) -> list[Row]:
    return list(map(list, zip(*(column.cells for column in columns), strict=True)))


def _without(columns: Sequence[_Column], unwanted: Sequence[_Column]) -> list[_Column]:
    return list(filterfalse(set(unwanted).__contains__, columns))


def _are_marks(cells: list[str]) -> bool:
    """Mostly, so that a stray cell is reported by the load instead of its column being left out."""
    return 2 * sum(presence(cell) is None for cell in cells) < max(len(cells), 1)


def _matrix(grid: Grid) -> Finding | None:
    marked = [c for c in grid.columns if c.heading and _are_marks(list(filter(None, c.cells)))]
    marked = [c for c in marked if not (TOTAL.fullmatch(c.heading) or is_id_column(c.heading, c.cells[:_ENOUGH_ROWS]))]
    with_gaps = [column for column in marked if False in map(presence, column.cells)]
    others = [column for column in _without(grid.columns, marked) if column.heading or column.position]
    keys = [column for column in others if column.is_named_as_key and all(column.cells)][:1]
    if len(marked) < 2 or not with_gaps or 2 * len(with_gaps) < len(grid.columns) - 1 or _are_padded(_rows(marked)):
        return None
    if keys and keys[0].repeats and any(_ITEM_WORD.search(c.heading) for c in _without(grid.columns, with_gaps)):
        return None  # Line items with several flags.
    if not grid.has_header and len({cell for column in marked for cell in column.cells}) > len(marked) + 10:
        return None  # Numbered items.
    options = each("--basket", [key.heading for key in keys])
    options += each("--skip-column", [str(column.position + 1) for column in others if column not in keys])
    return Finding("a matrix, with a column for each item", ["--matrix", *options])


def _lists(grid: Grid) -> Finding | None:
    for column in reversed(grid.columns):
        if _are_lists(list(filter(None, column.cells)), is_alone=len(grid.columns) == 1):
            keys = [key.heading for key in _keys(grid) if key is not column and key.is_named_as_key]
            options = [*each("--basket", keys), "--items", column.heading]
            return Finding("a table with each basket's items listed in one cell", options)
    return None


def _are_lists(cells: list[str], *, is_alone: bool) -> bool:
    if 2 * sum(map(is_bracketed, cells)) > len(cells):
        return True
    if not (separators := separators_in(cells)):
        return False
    lists = [[part.strip() for part in cell.split(separators[0])] for cell in set(cells)]
    parts = Counter(part for parts in lists for part in parts)
    # Commas in products' names, or decimal commas, do not join the same few parts in lists of many lengths.
    is_varied = len(set(map(len, lists))) > 2 or is_alone
    return is_varied and 3 * sum(len(parts) > 1 for parts in lists) > len(lists) and len(parts) < 0.8 * parts.total()


def _numbered(grid: Grid) -> list[_Column]:
    """Columns such as Item1, Item2, or 0, 1 as pandas names them."""
    columns = [c for c in grid.columns if NUMBERED_HEADING.fullmatch(c.heading) or c.heading.isdecimal()]
    return columns if grid.has_header and len(columns) > 1 else []


def _wide(grid: Grid) -> Finding | None:
    keys, items = [column.heading for column in _keys(grid) if column.is_named_as_key], _numbered(grid)
    options = each("--basket", keys) + each("--item", [column.heading for column in items])
    return Finding("a table with several columns of items", options) if keys and items else None


def _line_items(grid: Grid, delimiter: str) -> Finding | None:
    if _numbered(grid) or (delimiter == " " and len(grid.columns) > 3):
        return None
    if not grid.has_header and _are_padded(_rows(grid.columns)):
        return None
    keys = _keys(grid)
    others = [c for c in grid.columns if c not in keys and c.heading and 2 * sum(map(bool, c.cells)) > len(c.cells)]
    if not keys or not others:
        return None

    def likelihood(column: _Column) -> tuple[bool, ...]:
        is_named = bool(_ITEM_WORD.search(column.heading)) and not _MEASURE_WORD.search(column.heading)
        return is_named, not are_numbers(column.cells), all(column.cells), len(set(column.cells)) > 2

    item = max(others, key=likelihood)
    baskets = [list(rows) for _, rows in groupby(_rows(grid.columns), lambda row: row[grid.columns.index(keys[0])])]
    sparse = [c for at, c in enumerate(grid.columns) if c is not item and is_on_first_rows_only(baskets, at)]
    filled = [key for key in keys if not all(key.cells)] + [c for c in sparse if "status" in c.heading.lower()]
    options = [*each("--basket", [key.heading for key in keys]), "--item", item.heading]
    return Finding("line items, with a row for each item", options + each("--fill-down", [c.heading for c in filled]))


def _keys(grid: Grid) -> list[_Column]:
    """The likeliest key: an order's number, or else a customer and a date, or else a column in runs."""
    named = [column for column in grid.columns if column.is_named_as_key]
    named.sort(key=lambda column: (bool(_CUSTOMER_WORD.match(column.heading)), not column.repeats))
    if named and _CUSTOMER_WORD.match(named[0].heading):
        return named[:1] + [column for column in grid.columns if all(map(_DATE.fullmatch, column.cells))][:1]
    runs = [column for column in grid.columns[:_LIKELY_KEY_COLUMNS] if _is_in_runs(column, grid)]
    runs.sort(key=lambda column: bool(_DATE.fullmatch(column.cells[0])))
    rest = [c for c in grid.columns if grid.has_header and c.heading and not _ITEM_WORD.search(c.heading)]
    return ([column for column in named if column.repeats] or runs or named or rest)[:1]


def _is_in_runs(column: _Column, grid: Grid) -> bool:
    runs = [key for key, _ in groupby(filter(None, column.cells))]
    is_filled = all(column.cells) or (grid.has_header and bool(column.cells[0]))
    if not (is_filled and 1 < len(runs) == len(set(runs)) < len(column.cells) > 2):
        return False
    is_apart = set(runs).isdisjoint(cell for other in grid.columns if other is not column for cell in other.cells)
    return is_apart + all(map(_DIGIT.search, runs)) + (len(column.cells) >= _ENOUGH_ROWS) > 1
