"""Any file can be read as a basket per line, with its keys, headings and padding as items.

So when no layout is named, the first rows are checked for the others, and the load stops with the options to give.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection
from itertools import pairwise

from darm_pg.errors import DarmError
from darm_pg.loading.cells import tidy
from darm_pg.loading.grids import ITEMS_HEADING, NUMBERED_HEADING, Finding, Grid, are_numbers, each
from darm_pg.loading.header import Header, shown
from darm_pg.loading.items import KEY_HEADING
from darm_pg.loading.table import HEAD_ROWS, Row, Table
from darm_pg.loading.text_tables import separator_name

_PADDING = re.compile(r"(?i)nan|n/?a|<na>|null|none|[-?]|0")


def confirm_basket_per_line(table: Table, header: Header) -> None:
    if header.layout.is_assumed and (finding := _other_layout(table, header)):
        options = ["--delimiter", separator_name(table.delimiter)] * (
            table.delimiter == " " or bool(table.rival_delimiters)
        )
        raise table.first.error(
            next(row for row in table.first.rows if any(row)),
            f"this looks like {finding.layout}. To load it, give: {shlex.join(options + finding.options)}\n"
            "If every line is a basket and every cell an item, give --basket-per-line.",
        )
    if table.rival_delimiters:
        choices = dict.fromkeys([table.delimiter, *table.rival_delimiters])
        raise DarmError(
            f"{table.first.source}: its first lines do not show what separates the items. "
            f"Give {' or '.join(f'--delimiter {separator_name(choice)}' for choice in choices)}."
        )


def refuse_titles(table: Table, header: Header) -> None:
    """Above lists without a key or a header, a title would pass as a list of one."""
    head = [_cleaned(row, header) for row in table.first.rows[header.start : HEAD_ROWS]]
    if len(rows := [row for row in head if any(row)]) > 1 and (count := _titles(head, rows, table.delimiter)):
        first = table.first.rows[header.start + head.index(rows[count])]
        raise DarmError(
            f"{table.first.source}: {rows[0][0][:80]!r} looks like a title or a header. "
            f"Give --skip-lines {table.first.number(first) - 1}, or --allow-blanks if it is a basket."
        )


def _other_layout(table: Table, header: Header) -> Finding | None:
    has_names = table.has_names and not header.layout.headings
    originals = table.first.rows[0 if has_names else header.start : HEAD_ROWS]
    head = [_cleaned(row, header) for row in originals]
    if len(rows := [row for row in head if any(row)]) < 2:
        return None

    def skipping_to(row: Row) -> list[str]:
        original = next(original for original, cleaned in zip(originals, head, strict=True) if cleaned is row)
        return ["--skip-lines", str(table.first.number(original) - 1)]

    # The advice is complete, so it repeats the options that brought us this far.
    skipped, nulls = each("--skip-column", header.layout.skip_columns), each("--null", sorted(header.layout.nulls))
    count = int(has_names) or _titles(head, rows, table.delimiter)
    titles = skipping_to(rows[count]) if (count or table.first.first > 1) and not (has_names or header.start) else []
    grid = Grid.of(rows, header.skipped, has_names=has_names)
    if grid and count and not grid.has_header:
        grid = Grid.of(rows[count:], header.skipped, has_names=False)
    if grid and (found := grid.finding(table.delimiter)) and (grid.has_header or _is_alone(grid, table)):
        padding = _padding(rows[1:]) if found.options.count("--item") > 1 else []
        options = found.options + titles * (not grid.has_header) + skipped * ("--matrix" in found.options) + nulls
        return Finding(found.layout, options + [option for fault in padding for option in fault.options])
    if table.rival_delimiters:
        return None
    headings = header.cells if header.layout.headings else rows[count - 1] if count else []
    faults = _other_columns(headings, header.skipped) or _leading_columns(rows[count:], headings, header.skipped)
    faults += _padding(rows[count:])
    names = [f"a title or a header ({shown(rows[0])[:80]})"] * bool(count and not has_names) + [
        fault.layout for fault in faults
    ]
    if not names:
        return None
    options = titles + skipped + nulls + [option for fault in faults for option in fault.options]
    return Finding(f"a basket per line with {', and '.join(names)}", options)


def _is_alone(grid: Grid, table: Table) -> bool:
    """Without a header, columns mean something only if the separator is beyond doubt, or there is just one."""
    return not table.rival_delimiters or len(grid.columns) == 1


def _cleaned(row: Row, header: Header) -> Row:
    return ["" if at in header.skipped or tidy(c) in header.layout.nulls else tidy(c) for at, c in enumerate(row)]


def _titles(head: list[Row], rows: list[Row], delimiter: str) -> int:
    """How many of the filled `rows` of `head` are titles or headers."""
    count, most = 0, min(len(rows) - 1, 10)
    for at, row in enumerate(rows[:most]):
        if len(_numbered(row)) > 1 and not any(map(_numbered, rows[at + 1 :])):
            count = at + 1
    while count < most and _is_title(head[head.index(rows[count]) :], rows[count:], delimiter):
        count += 1
    return count


def _numbered(row: Row) -> list[str]:
    return list(filter(NUMBERED_HEADING.fullmatch, row))


def _is_title(head: list[Row], rows: list[Row], delimiter: str) -> bool:
    first = list(filter(None, rows[0]))
    below = [cell for row in rows[1:] for cell in row if cell]
    if len(first) > 1 and first == list(map(str, range(len(first)))):  # As pandas numbers its columns.
        return not are_numbers(below) or (len(set(map(len, rows))) == 1 and not all(row[-1] for row in rows))
    if not set(_parts(first)).isdisjoint(_parts(below)):
        # In some files each item has a column of its own, and the header lists them all.
        in_place = all(cell in ("", *rows[0][at : at + 1]) for row in rows[1:] for at, cell in enumerate(row))
        return in_place and all(rows[0]) and sum(not row[0] for row in rows) > 1
    is_set_apart = any(not any(row) and any(map(any, head[at:])) for at, row in enumerate(head[:6]))
    is_padded_alone = not rows[0][-1] and all(row[-1] for row in rows[1:]) and delimiter != " "
    return (
        (first[0].startswith(("#", "```", "@")) and not all(row[0].startswith(first[0][0]) for row in rows))
        or (len(first) > 1 and any(map(KEY_HEADING.fullmatch, first)))
        or bool(ITEMS_HEADING.fullmatch(first[-1]))
        or (are_numbers(below) and not are_numbers(first))
        or (len(first) <= 2 and not are_numbers(first) and (is_set_apart or is_padded_alone))
    )


def _parts(cells: Row) -> list[str]:
    """A cell may be a list of items."""
    return [part.strip() for part in ",".join(cells).split(",")]


def _other_columns(headings: Row, skipped: Collection[int]) -> list[Finding]:
    """Beside Item 1, Item 2 and so on, a column with any other heading holds no items."""
    others = [
        at for at, name in enumerate(headings) if (name or not at) and not _numbered([name]) and at not in skipped
    ]
    return [
        Finding(f"{headings[at] or 'a row number'} in column {at + 1}", ["--skip-column", str(at + 1)])
        for at in others
        if len(_numbered(headings)) > 1
    ]


def _leading_columns(rows: list[Row], headings: Row, skipped: Collection[int]) -> list[Finding]:
    found = []
    for at in range(min(map(len, rows))):
        if at in skipped:
            continue
        cells, rests = [row[at] for row in rows], [list(filter(None, row[at + 1 :])) for row in rows]
        others = [cell for rest in rests for cell in rest]
        numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 20]
        steps = [b - a for a, b in pairwise(numbers)] if len(numbers) == len(cells) > 2 else [0]
        are_ids = all(re.search(r"\d", cell) for cell in cells) and len(set(cells)) == len(cells) > 2
        if len(numbers) > 2 and numbers == list(map(len, rests)):
            kind = "its size"
        elif others and (set(steps) == {1} or (min(steps) > 0 and len(steps) >= 20)):
            kind = "a row number"
        elif (
            any(map(KEY_HEADING.fullmatch, headings[at : at + 1]))
            or (len(cells) > 2 and are_numbers(cells) and 2 * sum(map(are_numbers, zip(others))) < len(others))
            or (are_ids and set(cells).isdisjoint(others) and len(set(others)) < 0.8 * len(others))
        ):
            kind = "an id or a date"
        else:
            break
        found.append(Finding(f"{kind} in column {at + 1}", ["--skip-column", str(at + 1)]))
    return found


def _padding(rows: list[Row]) -> list[Finding]:
    """A word that fills up rows to the same width."""
    rows = [list(filter(None, row)) for row in rows]
    width = len(rows[len(rows) // 2])
    even = [row for row in rows if len(row) == width > 1]
    for word in sorted({cell for row in even for cell in row if _PADDING.fullmatch(cell)}):
        padded = [row for row in even if word in row]
        is_trailing = word != "0" and all(row[-1] == word for row in padded)
        if 2 * len(even) > len(rows) and (is_trailing or any(row.count(word) > 1 for row in padded)):
            return [Finding(f"{word} in place of empty cells", ["--null", word])]
    return []
