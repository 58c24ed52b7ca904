"""How columns are read. A type is settled by a column's first values and enforced on the rest."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from darm_pg.errors import UsageError
from darm_pg.loading.cells import Converter, escaped

_SPECIFICATION = re.compile(r"(.+?)(?::(text|number|date|timestamp|[^:%]*%.*))?", re.DOTALL)
_LOOKS_LIKE_NUMBER = re.compile(r"[-+−(]?[$€£¥]? ?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?[-)]? ?[$€£¥%]?")
_LOOKS_LIKE_DATE = re.compile(r"\d{1,4}([-/. ])(\d\d?|[A-Za-z]{3,9})\1(\d\d|\d{4})([ T,].*)?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_LEADING_ZERO = re.compile(r"0\d")
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_ROUNDED_CODE = re.compile(r"\d([.,]\d+)?[Ee]\+\d\d")
_DOUBTFUL_KEY = re.compile(rf"(?i){_ROUNDED_CODE.pattern}|nan|n/?a|null|none|\\N|#N/A|#\S+[!?]|[０-９]+")

_DAY_FORMATS = [
    *(mark.join(order) for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y")) for mark in "/-."),
    *("%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d-%b-%Y", "%d %B %Y"),
]
_TIME_FORMATS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]


@dataclass(frozen=True)
class Column:
    """A column as the user asked for it: NAME, NAME:TYPE or NAME:DATE-FORMAT."""

    heading: str
    declared: str | None

    @classmethod
    def parse(cls, specification: str) -> Column:
        if not (match := _SPECIFICATION.fullmatch(specification)):
            raise UsageError("--column is empty. Give a column's name.")
        return cls(match[1], match[2])

    @property
    def name(self) -> str:
        """The name in the table, which needs no quotes in --where: `Order Date` is order_date."""
        name = re.sub(r"\W+", "_", unicodedata.normalize("NFC", self.heading).lower()).strip("_")
        return name if name[:1].isalpha() else f"column_{name}"

    def fix(self, declared: str) -> str:
        return f"--column '{self.heading}:{declared}'"


@dataclass(frozen=True)
class ColumnType:
    sql: str
    spell: Converter


def name_speller(column: str, option: str, spell: Converter, *, is_padded: bool = False) -> Converter:
    """Keys and items stay text, but some text would merge or split baskets or products unnoticed."""
    if column.endswith(":text"):
        return spell
    is_doubtful = (_DOUBTFUL_KEY if is_padded or option == "--basket" else _ROUNDED_CODE).fullmatch
    as_written = f"take it as written with {option} '{column}:text'."

    def checked(value: str) -> str:
        if is_doubtful(value):
            raise ValueError(
                f"{value!r} in {column} looks like a missing value or a code that was rewritten, as "
                f"spreadsheets round long ones. Export the column as text, give --null VALUE, or {as_written}"
            )
        if option != "--basket" and value.startswith(("['", '["')):
            raise ValueError(
                f"{value[:80]!r} in {column} looks like a list. If every cell holds one, give --items COL. "
                f"Otherwise correct it, or {as_written}"
            )
        return spell(value)

    return checked


def settle_type(
    column: Column, values: Sequence[str], decimal_mark: str | None, *, is_stored_number: bool
) -> ColumnType:
    """The type for a column that starts with these distinct values; ValueError if they read in two ways."""
    kind = column.declared or _apparent_kind(values)
    if kind == "text":
        return ColumnType("text", escaped)
    if kind == "number":
        return _number_type(column, [] if is_stored_number else values, decimal_mark)
    date_format = kind if "%" in kind else _only_date_format(column, values)
    if date_format:
        zoned, timed = "%z" in date_format, bool(re.search("%[HIXc]", date_format))
    else:
        zoned = any(re.search(r":\d\d(\.\d+)? ?[-+Z]", value) for value in values[:1])
        timed = any(len(value) > len("2024-12-31") for value in values)
    sql = "timestamptz" if zoned else "timestamp" if timed or kind == "timestamp" else "date"
    return ColumnType(sql, partial(_spell_moment, column, date_format, sql))


def stored_number_type(column: Column) -> ColumnType:
    """For a file that stores numbers as numbers: they come with a decimal point, whatever the user's mark."""
    return _number_type(column, ["0.0"], None)


def _apparent_kind(values: Sequence[str]) -> str:
    # Half is enough, so that a stray "n/a" is reported instead of turning the numbers into text.
    def mostly(pattern: re.Pattern[str]) -> bool:
        return bool(values) and 2 * sum(1 for value in values if pattern.fullmatch(value)) >= len(values)

    if mostly(_LOOKS_LIKE_DATE):
        return "date"
    return "number" if mostly(_LOOKS_LIKE_NUMBER) and not any(map(_LEADING_ZERO.match, values)) else "text"


def _number_type(column: Column, values: Sequence[str], decimal_mark: str | None) -> ColumnType:
    pointed = [value for value in values if "." in value]
    if decimal_mark is None and pointed and all(map(_THOUSANDS_OR_DECIMALS.fullmatch, pointed)):
        raise ValueError(
            f"the point in {pointed[0]!r} ({column.heading}) may mark decimals or thousands. "
            "Give --decimal-mark point or --decimal-mark comma."
        )
    mark, grouping = (",", ".' ") if decimal_mark == "comma" else (".", ",' ")
    whole = rf"\d+|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+" if decimal_mark else r"\d+"
    number = re.compile(rf"[-+]?(({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d{{1,3}})?", re.ASCII)
    plain = str.maketrans(mark, ".", grouping)
    point_is_proven = decimal_mark is not None or bool(pointed)

    def spell(value: str) -> str:
        text = value.replace("−", "-")
        is_code = column.declared is None and _LEADING_ZERO.match(text)
        if is_code or not number.fullmatch(text):
            raise ValueError(
                f"{value!r} is not a plain number like the rest of {column.heading}. For 1,234.5 give "
                "--decimal-mark point; for 1.234,5 --decimal-mark comma; for a missing value --null VALUE; "
                f"or keep the column as it is with {column.fix('text')}."
            )
        if not point_is_proven and _THOUSANDS_OR_DECIMALS.fullmatch(text):
            _number_type(column, [text], None)
        return text.translate(plain)

    return ColumnType("numeric", spell)


def _only_date_format(column: Column, values: Sequence[str]) -> str | None:
    """The one format that fits the dates among the values; None for ISO 8601."""
    dates = [value for value in values if _LOOKS_LIKE_DATE.fullmatch(value)]
    if not dates or _ISO_DATE.match(dates[0]):
        return None
    formats = (day + time for day in _DAY_FORMATS for time in _TIME_FORMATS)
    fitting = [candidate for candidate in formats if all(_fits(date, candidate) for date in dates)]
    # "May" fits both %b and %B, which is no ambiguity.
    if len(fitting) == 1 or (fitting and "%b" in fitting[0]):
        return fitting[0]
    if fitting:
        raise ValueError(
            f"{dates[0]!r} ({column.heading}) may have the day or the month first. "
            f"Give {' or '.join(map(column.fix, fitting))}."
        )
    raise ValueError(
        f"the dates in {column.heading}, such as {dates[0]!r}, do not all fit one known format. "
        f"Give theirs, as in {column.fix('%d/%m/%y %H:%M')}, or keep them with {column.fix('text')}."
    )


def _fits(value: str, date_format: str) -> bool:
    try:
        datetime.strptime(value, date_format)
    except ValueError:
        return False
    return True


def _spell_moment(column: Column, date_format: str | None, sql: str, value: str) -> str:
    try:
        if date_format:
            moment = datetime.strptime(value, date_format)
        else:
            moment = datetime.fromisoformat(value.replace(" UTC", "Z"))
    except (ValueError, re.error):
        raise ValueError(
            f"{value!r} in {column.heading} is not a date of the form {date_format or '2024-12-31 23:59'}. "
            f"Correct it, name a missing value with --null VALUE, give the format, as in "
            f"{column.fix('%d/%m/%Y')}, or keep the column as it is with {column.fix('text')}."
        ) from None
    if (moment.tzinfo is not None) != (sql == "timestamptz"):
        raise ValueError(
            f"{column.heading} mixes times with and without a time zone, such as {value!r}. "
            f"Write them all in one way, or keep them with {column.fix('text')}."
        )
    if sql != "date":
        return moment.isoformat()
    if moment.time() != datetime.min.time():
        raise ValueError(
            f"{value!r} has a time of day, unlike the first dates in {column.heading}. Give {column.fix('timestamp')}."
        )
    return moment.date().isoformat()
