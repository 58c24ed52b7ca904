"""Takes apart SQL as PostgreSQL prints it: keywords in capitals, and parentheses around every operation.

Expressions are cut out and never rewritten, so whatever operators, types and syntax they use keep their meaning.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from darm_pg.models.source import Reference

_NAME = r'(?:"(?:[^"]|"")*"|[^\W\d][\w$]*)'
_LITERAL = r"'(?:[^']|'')*'"
_TOKEN = re.compile(rf"{_LITERAL}|{_NAME}|[-+*/<>=~!@#%^&|`?]+|\S")
# Literals, types, collations, operators and functions are matched first, so that a schema is not taken for an alias.
_REFERENCE = re.compile(
    rf"{_LITERAL}|(?:::|COLLATE ){_NAME}\.{_NAME}|OPERATOR\({_NAME}|{_NAME}\.{_NAME}\(|"
    rf"(?P<alias>{_NAME})\.(?P<column>{_NAME}|\*)|{_NAME}"
)
_EQUALS = re.compile(rf"=|OPERATOR\({_NAME}\.=\)")


class Equality(NamedTuple):
    left: str
    operator: str
    right: str


def _outermost(text: str) -> list[re.Match[str]]:
    """The tokens that no parenthesis or bracket encloses."""
    found, depth = [], 0
    for token in _TOKEN.finditer(text):
        depth -= token[0] in (")", "]")
        if depth == 0:
            found.append(token)
        depth += token[0] in ("(", "[")
    return found


def words(text: str) -> list[str]:
    return [token[0] for token in _outermost(text)]


def tokens(text: str) -> list[str]:
    return _TOKEN.findall(text)


def split(text: str, separator: str) -> list[str]:
    pieces, start = [], 0
    for token in _outermost(text):
        if token[0] == separator:
            pieces.append(text[start : token.start()].strip())
            start = token.end()
    return [*pieces, text[start:].strip()]


def enclosed(text: str) -> str:
    """What the first pair of parentheses holds."""
    opening, closing = [token for token in _outermost(text) if token[0] in ("(", ")")][:2]
    return text[opening.end() : closing.start()].strip()


def bare(text: str) -> str:
    while words(text) == ["(", ")"]:
        text = enclosed(text)
    return text.strip()


def unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name


def conjuncts(condition: str) -> list[str]:
    parts = split(bare(condition), "AND")
    return parts if len(parts) == 1 else [one for part in parts for one in conjuncts(part)]


def equality(condition: str) -> Equality | None:
    outermost = _outermost(condition)
    if {"ANY", "ALL", "CASE", "OR", "NOT", "IS"}.isdisjoint(token[0] for token in outermost):
        for token in outermost:
            if token[0] in ("=", "OPERATOR") and (operator := _EQUALS.match(condition, token.start())):
                return Equality(bare(condition[: operator.start()]), operator[0], bare(condition[operator.end() :]))
    return None


def substituted(text: str, replacement: Callable[[Reference], str | None]) -> str:
    """The text with each `alias.column` replaced, unless its replacement is None."""

    def replace(found: re.Match[str]) -> str:
        reference = found["alias"] and Reference(unquoted(found["alias"]), unquoted(found["column"]))
        return (replacement(reference) if reference else None) or found[0]

    return _REFERENCE.sub(replace, text)


def references(text: str) -> tuple[Reference, ...]:
    found: dict[Reference, None] = {}
    substituted(text, found.setdefault)
    return tuple(found)


def as_reference(text: str) -> Reference | None:
    """The column, if the text is nothing more."""
    return next((reference for reference in references(text) if reference.sql == bare(text)), None)


def cast_reference(text: str) -> tuple[Reference | None, str | None]:
    """The column and the type that it is cast to, if the text is no more than that."""
    cast = re.fullmatch(r"(\(.*\))::([a-z_0-9 .]+)", bare(text))
    return (as_reference(cast[1]), cast[2]) if cast else (as_reference(text), None)
