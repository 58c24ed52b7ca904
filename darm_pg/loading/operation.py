"""`load`: files or data frames into a table, in one transaction."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from darm_pg import progress
from darm_pg.db.connection import Database
from darm_pg.errors import DarmError, UsageError
from darm_pg.loading.cells import skeleton
from darm_pg.loading.columns import Column
from darm_pg.loading.layout import Layout, heading_of
from darm_pg.loading.lines import Lines
from darm_pg.loading.opening import Frame, name_of, opened
from darm_pg.loading.target import Target
from darm_pg.loading.text_tables import FileFormat, separator
from darm_pg.models.arguments import many
from darm_pg.output import counted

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
    files: FileName | Frame | Iterable[FileName | Frame],
    *,
    table: str,
    basket: str | Iterable[str] = (),
    item: str | Iterable[str] | None = None,
    items: str | None = None,
    matrix: bool = False,
    columns: str | Iterable[str] = (),
    skip_columns: str | int | Iterable[str | int] = (),
    fill_down: str | Iterable[str] = (),
    append: bool = False,
    delimiter: str | None = None,
    list_delimiter: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    skip_lines: int = 0,
    header: bool = True,
    decimal_mark: str | None = None,
    nulls: str | Iterable[str] = (),
    allow_blanks: bool = False,
    basket_per_line: bool = False,
) -> LoadResult:
    """Load files or data frames into a new, indexed table `table(basket, item, ...)`, or add to it with `append`.

    The items are in the `item` columns, in lists in the `items` column, or in the headings of a `matrix`;
    otherwise each line is a basket. Without `basket`, rows are numbered. Each of `columns` is NAME, NAME:TYPE
    or NAME:DATE-FORMAT. Nothing changes unless every file loads.
    """
    sources = _distinct_sources(files)
    file_format = FileFormat(separator(delimiter, "--delimiter"), encoding, skip_lines, sheet)
    further = [Column.parse(specification) for specification in _names(columns)]
    kept = {skeleton(name) for name in (*map(heading_of, _names(basket)), *(column.heading for column in further))}
    further += [Column(name, None) for name in _names(fill_down) if skeleton(name) not in kept]
    layout = Layout(
        basket=_names(basket),
        item=_names(item),
        items=items,
        matrix=matrix,
        basket_per_line=basket_per_line,
        columns=further,
        skip_columns=_names(skip_columns),
        fill_down=_names(fill_down),
        header=header,
        list_delimiter=separator(list_delimiter, "--list-delimiter"),
        decimal_mark=decimal_mark,
        nulls=frozenset(_names(nulls)),
        allow_blanks=allow_blanks,
    )

    with database.transaction(pinned=False) as conn:
        target = Target.resolve(conn, table, append=append)
        lines = Lines(layout) if target.is_new else _further_lines(target, layout)
        chunks = _chunks(sources, file_format, lines)
        first = next(chunks, "")  # Reading it settles the columns' types.
        if target.is_new and not first:
            others = " or the other files" if len(sources) > 1 else ""
            raise DarmError(f"There are no rows in {name_of(sources[0])}{others}. Check the export.")
        if not target.is_new:
            target.require_whole_times(lines.types)
        rows = target.fill(lines.types, chain([first], chunks))
        if target.is_new:
            progress.step(f"Indexing {counted(rows, 'row')}")
            target.index(lines.types)
        if filled := [column.name for column in further if layout.fills_down(column.heading)]:
            target.require_filled(filled)
        types = {name: spelled for name, spelled in target.column_types().items() if name in lines.types}
    return LoadResult(target.name, len(sources), rows, types, lines.spellings.notes())


def _further_lines(target: Target, layout: Layout) -> Lines:
    """Lines that continue a table, with its types and after its last basket."""
    target.require_columns(["basket", "item", *(column.name for column in layout.columns)])
    present = target.column_types()
    columns = [
        replace(column, declared=column.declared or _DECLARED_BY_TABLE.get(present[column.name]))
        for column in layout.columns
    ]
    return Lines(replace(layout, columns=columns), 0 if layout.basket else target.last_basket())


def _chunks(sources: Sequence[Path | Frame], file_format: FileFormat, lines: Lines) -> Iterator[str]:
    for number, source in enumerate(sources, 1):
        progress.step(f"Loading file {number} of {len(sources)}")
        with opened(source, file_format, lines.layout) as table:
            yield from lines.copy_text(table)


def _names(values: object) -> list[str]:
    return [str(value) for value in many(values)]


def _distinct_sources(files: object) -> list[Path | Frame]:
    given = [files] if isinstance(files, Frame) else many(files)
    if not given:
        raise UsageError("No files were given. Name at least one.")
    if others := [one for one in given if not isinstance(one, str | os.PathLike | Frame)]:
        raise UsageError(f"A {type(others[0]).__name__} cannot be loaded. Give a file's name or a data frame.")
    sources = [one if isinstance(one, Frame) else Path(one) for one in given]
    for path, times in Counter(os.path.realpath(one) for one in sources if isinstance(one, Path)).most_common(1):
        if times > 1:
            raise UsageError(f"{path} is given {times} times, which would repeat its rows. Name it once.")
    return sources
