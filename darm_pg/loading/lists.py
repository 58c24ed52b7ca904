"""Lists of items in one cell: `a, b`, or as Python, JSON, NumPy, R and PostgreSQL write them."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Callable, Sequence

from darm_pg.errors import DarmError
from darm_pg.loading.cells import NULL, BadCell, Converter, Memo, converter, tidy
from darm_pg.loading.columns import name_speller
from darm_pg.loading.header import Header
from darm_pg.loading.table import Batch, Row
from darm_pg.loading.text_tables import separator_name

_BRACKETED = re.compile(r"""(?:frozenset\(|c(?=\())?(?:\[(.*)\]|\{(.*)\}|\((['"\d].*|)\))\)?|set\(\)""", re.DOTALL)
_QUOTED = r"""'[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*\""""
_ELEMENT = re.compile(rf"""\s*((?:{_QUOTED})(?=\s*,|\s*$|\s+['"])|[^,]+)""", re.DOTALL)
_PYTHON_SET = re.compile(r"""\{('|"[^"]*'|\})""")
_MISSING = {"NULL", "null", "None", "nan", "NaN", "NA"}
_SEPARATORS = ",;|\t\n"
_WRAPPED = re.compile(r"\w*\(.*\)|'.*'", re.DOTALL)


def is_bracketed(text: str) -> bool:
    return bool(_BRACKETED.fullmatch(text))


def separators_in(cells: Sequence[str]) -> list[str]:
    """What may separate the items of these plain lists."""
    text = "".join(cells)
    return [mark for mark in _SEPARATORS if mark in text] or ([" "] if re.fullmatch(r"[\d ]* [\d ]*", text) else [])


def list_reader(header: Header, batch: Batch, rows: list[Row], spell: Converter) -> Callable[[Row], list[str]]:
    """The first rows settle whether the lists have brackets, or else what separates their items."""
    [at] = header.items
    delimiter = header.layout.list_delimiter
    cells = [cell for row in rows if (cell := tidy(row[at])) and cell not in header.layout.nulls]
    is_literal = delimiter is not None and str(header.layout.items).endswith(":text")
    has_brackets = not is_literal and 2 * sum(map(is_bracketed, cells)) > len(cells)
    if delimiter is None:
        delimiter = (_comma_in_brackets if has_brackets else _only_separator)(batch.source, cells)
    convert = converter(name_speller(str(header.layout.items), "--items", spell), header.layout.nulls)
    # Python's sets have braces too, but quote each name with apostrophes unless it holds one.
    are_arrays = all(cell.startswith("{") for cell in cells) and not all(map(_PYTHON_SET.match, cells))
    element = Memo(lambda text: convert(_unquoted(text, in_array=are_arrays))).__getitem__
    spell_plain = name_speller(str(header.layout.items), "--items", spell, is_padded=True)
    plain = converter(spell_plain, header.layout.nulls)

    def read(row: Row) -> list[str]:
        cell = row[at]
        if not has_brackets:
            if delimiter == "," and '"' in cell:
                items = map(plain_or_quoted, _ELEMENT.findall(cell))
            else:
                items = map(plain, cell.split(delimiter))
        elif match := _BRACKETED.fullmatch(cell) or _BRACKETED.fullmatch(tidy(cell)):
            inner = match[match.lastindex] if match.lastindex else ""
            if cell[0] == "[" and "," not in inner and re.fullmatch(r"[-\d\s.]+", inner):  # NumPy's [1 2 3]
                inner = delimiter.join(inner.split())
            items = map(element, _ELEMENT.findall(inner) if delimiter == "," else inner.split(delimiter))
        elif convert(cell) == NULL:
            return []
        else:
            raise BadCell(
                cell,
                f"{cell[:80]!r} is not a list in brackets like the others. Correct it, or give --null VALUE "
                "if it stands for no items.",
            )
        return list(filter(NULL.__ne__, items))

    def plain_or_quoted(text: str) -> str:
        return element(text) if text.startswith('"') else plain(text)

    return read


def _only_separator(source: str, cells: Sequence[str]) -> str:
    found = separators_in([re.sub('"[^"]*"', "_", cell) for cell in cells])
    if found and all(map(_WRAPPED.fullmatch, cells)):
        raise DarmError(
            f"{source}: the brackets or quotes in {cells[0][:80]!r} would become part of its items. Write the lists "
            f"as [a, b] or a, b. If they do belong to the items, give --list-delimiter {separator_name(found[0])}."
        )
    if len(found) == 1 or not (found or any(" " in cell for cell in cells)):
        return (found or [","])[0]
    raise _unclear(source, found or ", ")


def _comma_in_brackets(source: str, cells: Sequence[str]) -> str:
    """Without a comma anywhere, [a;b] may be one item or two."""
    unquoted = re.sub(_QUOTED, "", " ".join(cells))
    if "," not in unquoted and (others := [mark for mark in ";|" if mark in unquoted]):
        raise _unclear(source, [*others, ","])
    return ","


def _unclear(source: str, marks: Sequence[str]) -> DarmError:
    choices = " or ".join(f"--list-delimiter {separator_name(mark)}" for mark in marks)
    return DarmError(f"{source}: its first lists do not show what separates the items. Give {choices}.")


def _unquoted(element: str, *, in_array: bool = False) -> str:
    text = element.strip()
    if not re.fullmatch(_QUOTED, text, re.DOTALL) or (in_array and text[0] == "'"):
        is_broken = text.startswith(("[", "('", "np.", "...")) or text.endswith("'") != text.startswith("'")
        if text.startswith(("{", '"')) or (is_broken and not in_array):
            raise BadCell(
                element,
                f"{text[:80]!r} is not a plain item of a list. Lists must be whole and flat, with their quotes closed.",
            )
        return "" if text in _MISSING else text
    if "\\" not in text:
        return text[1:-1]
    if in_array:
        return re.sub(r"\\(.)", r"\1", text[1:-1])
    try:
        is_json = text[0] == '"' and not re.search(r"\\[xU']", text)
        return str(json.loads(text, strict=False) if is_json else ast.literal_eval(text))
    except (ValueError, SyntaxError):
        raise BadCell(element, f"{text[:80]!r} has a backslash that escapes nothing. Write it twice.") from None
