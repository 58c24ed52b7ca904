"""Tells the expressions that no row can make fail, which may therefore be computed before a join drops the row."""

from __future__ import annotations

import re
from collections.abc import Mapping

from darm_pg.models import printed
from darm_pg.models.catalog import INTEGERS
from darm_pg.models.source import Reference

_ALWAYS_SAFE = {
    *("CASE", "WHEN", "THEN", "ELSE", "END", "COALESCE", "NULLIF", "GREATEST", "LEAST", "AND", "OR", "NOT", "IS"),
    *("NULL", "DISTINCT", "FROM", "ANY", "ALL", "ARRAY", "AT", "TIME", "ZONE", "true", "false", "value"),
    *("(", ")", "[", "]", ",", ".", ":", "=", "<>", "<", ">", "<=", ">=", "||", "->", "->>"),
    *("text", "character", "varying", "lower", "upper", "btrim", "md5", "date_trunc"),
}
_SAFE_WITHOUT_INTEGERS = {"+", "-", "*", "abs", "round"}
_SAFE_WITHOUT_TEXTS = {"numeric", "date"}
_NO_TEXTS = {*INTEGERS, "numeric", "boolean", "date", "timestamp without time zone", "timestamp with time zone"}
_CONSTANT = re.compile(r"'(?:[^']|'')*'(?:::[a-z ]+)?")


def can_fail(text: str, types: Mapping[Reference, str]) -> bool:
    """`types` has each column's base type. Whatever is not known to be safe can fail."""
    safe = set(_ALWAYS_SAFE)
    if all(types[reference] in _NO_TEXTS for reference in printed.references(text)):
        safe |= _SAFE_WITHOUT_TEXTS
    for reference in printed.references(text):
        if types[reference] in INTEGERS:
            text = text.replace(f"({reference.sql})::numeric", "value")
    if all(types[reference] not in INTEGERS for reference in printed.references(text)):
        safe |= _SAFE_WITHOUT_INTEGERS
    tokens = printed.tokens(_CONSTANT.sub("value", printed.substituted(text, lambda reference: "value")))
    return not all(token in safe or token.isdigit() for token in tokens)
