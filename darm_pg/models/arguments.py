"""Reads the values that callers give, in one way for every operation."""

from __future__ import annotations

from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from typing import Any, TypeAlias

from darm_pg.errors import UsageError

Share: TypeAlias = str | float | Decimal | Fraction


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def many(value: Any) -> list[Any]:
    """One value or a collection of them, as a list."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]


def whole_number(value: object, option: str) -> int:
    if not (str(value).isascii() and str(value).isdigit() and int(str(value)) < 2**31):
        raise UsageError(f"{option} is {value}. Give a whole number from 0 to {2**31 - 1:,}.")
    return int(str(value))


def exact_number(value: object) -> Fraction | None:
    """What `1.5`, `1e-3`, `2/3` or `5%` stands for; None for anything else."""
    text = str(value).strip()
    if len(text.lower().removesuffix("%").partition("e")[2]) > 4:  # Fraction would take ages to expand it.
        return None
    try:
        return Fraction(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except (ValueError, ZeroDivisionError):
        return None


def share(value: Share, option: str, *, zero: bool = True, one: bool = True) -> Fraction:
    """An exact share from `0.001` or `0.1%`. A float means the decimal that it prints as."""
    text = str(value).strip()
    if (number := exact_number(text)) is None:
        raise UsageError(f"{option} is {text!r}, which is not a share. Write it like 0.001 or 0.1%.")
    if 0 < number < 1 or (number == 0 and zero) or (number == 1 and one):
        return number
    hint = f" For {text} percent, write {text}%." if 1 < number <= 100 and not text.endswith("%") else ""
    if option == "--min-support" and number > 1 and text.isdigit():
        hint += f" For {text} baskets, write --min-count {text}."
    allowed = f"{'at least' if zero else 'above'} 0 and {'at most' if one else 'below'} 1 (100%)"
    raise UsageError(f"{option} is {text}, but it must be {allowed}.{hint}")
