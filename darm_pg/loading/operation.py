"""`load`: files into a table, in one transaction."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from darm_pg import progress
from darm_pg.db.connection import Database
from darm_pg.errors import DarmError, UsageError
from darm_pg.loading.basket_lines import BasketLines
from darm_pg.loading.columns import Column
from darm_pg.loading.line_items import LineItems
from darm_pg.loading.reader import SEPARATOR_NAMES, FileFormat, opened
from darm_pg.loading.target import Target

FileName = str | os.PathLike[str]

# When appending, the table has already settled how a column is read.
_DECLARED_BY_TABLE = {
    "text": "text",
    "numeric": "number",
    "date": "date",
    "timestamp without time zone": "timestamp",
    "timestamp with time zone": "timestamp",
}


@dataclass(frozen=True)
class LoadResult:
    table: str
    """Schema-qualified and quoted where needed, as `create` takes it."""
    files: int
    rows: int
    columns: dict[str, str]
    """The SQL type of each column that was filled."""
    notes: tuple[str, ...]


def load(
    database: Database,
    files: FileName | Sequence[FileName],
    *,
    table: str,
    basket: str | Sequence[str] = (),
    item: str | None = None,
    columns: str | Sequence[str] = (),
    append: bool = False,
    delimiter: str | None = None,
    encoding: str | None = None,
    skip_lines: int = 0,
    header: bool = True,
    decimal_mark: str | None = None,
    nulls: str | Sequence[str] = (),
    allow_blanks: bool = False,
    basket_per_line: bool = False,
) -> LoadResult:
    """Load files into a new, indexed table `table(basket, item, ...)`, or add to it with `append`.

    With `basket` and `item` the files hold line items; without them each line is a basket.
    Each of `columns` is NAME, NAME:TYPE or NAME:DATE-FORMAT. Nothing changes unless every file loads.
    """
    paths = _distinct_paths([files] if isinstance(files, str | os.PathLike) else files)
    file_format = FileFormat(SEPARATOR_NAMES.get(delimiter or "", delimiter), encoding, skip_lines)
    keys, null_values = _several(basket), frozenset(_several(nulls))
    further = [Column.parse(specification) for specification in _several(columns)]
    if bool(keys) != (item is not None) or (further and not keys):
        raise UsageError("Line items need both --basket and --item. For a basket per line, name no columns.")
    if keys and basket_per_line:
        raise UsageError("--basket-per-line contradicts --basket and --item. Give one or the other.")
    if decimal_mark not in (None, "point", "comma"):
        raise UsageError(f"--decimal-mark {decimal_mark!r} is unknown. Give point or comma.")

    with database.transaction(pinned=False) as conn:
        target = Target.resolve(conn, table, append=append)
        if not target.is_new:
            target.require_columns(["basket", "item", *(column.name for column in further)])
            present = target.column_types()
            further = [
                replace(column, declared=column.declared or _DECLARED_BY_TABLE.get(present[column.name]))
                for column in further
            ]
        layout: BasketLines | LineItems
        if item is None:
            layout = BasketLines(null_values, trust_layout=basket_per_line)
            layout.last_basket = 0 if target.is_new else target.last_basket()
        else:
            layout = LineItems(
                keys,
                item,
                further,
                null_values,
                header=header,
                decimal_mark=decimal_mark,
                allow_blanks=allow_blanks,
            )
        chunks = _chunks(paths, file_format, layout)
        first = next(chunks, "")  # Reading it settles the columns' types.
        if target.is_new and not first:
            others = " or the other files" if len(paths) > 1 else ""
            raise DarmError(f"There are no rows in {paths[0]}{others}. Check the export.")
        if not target.is_new:
            target.require_whole_times(layout.types)
        rows = target.fill(layout.types, chain([first], chunks))
        if target.is_new:
            progress.step(f"Indexing {rows:,} rows")
            target.index(layout.types)
        types = {name: spelled for name, spelled in target.column_types().items() if name in layout.types}
    return LoadResult(target.name, len(paths), rows, types, layout.spellings.notes())


def _chunks(paths: Sequence[Path], file_format: FileFormat, layout: BasketLines | LineItems) -> Iterator[str]:
    for number, path in enumerate(paths, 1):
        progress.step(f"Loading file {number} of {len(paths)}")
        with opened(path, file_format) as file:
            yield from filter(None, layout.copy_text(file))


def _several(values: str | Sequence[str]) -> Sequence[str]:
    return [values] if isinstance(values, str) else values


def _distinct_paths(files: Sequence[FileName]) -> list[Path]:
    paths = [Path(file) for file in files]
    if not paths:
        raise UsageError("No files were given. Name at least one.")
    path, times = Counter(map(os.path.realpath, paths)).most_common(1)[0]
    if times > 1:
        raise UsageError(f"{path} is given {times} times, which would repeat its rows. Name it once.")
    return paths
