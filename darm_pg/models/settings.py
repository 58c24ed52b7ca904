"""A model's options, and the exact lines that follow from them."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import timedelta
from fractions import Fraction
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

from darm_pg.errors import UsageError
from darm_pg.models.arguments import Share, flag, many, share

Group: TypeAlias = Literal["source", "threshold", "other"]

MAX_BASKETS = 2**31 - 1
MINERS = ("eclat", "binary-search")


class Options(TypedDict, total=False):
    """What `create` and `alter` take: the command line's options. None means the default."""

    table: str
    basket: str | Sequence[str] | None
    item: str | None
    items: str | None
    where: str | None
    header: str | None
    header_key: str | Sequence[str] | None
    header_where: str | None
    window: str | timedelta | None
    time: str | None
    segment: str | None
    value: str | None
    exclude: object
    max_basket_size: int | None
    labels: str | None
    label_key: str | None
    label: str | None
    min_support: Share | None
    min_count: int | None
    min_confidence: Share | None
    decrement: Share | None
    max_length: int | None
    max_consequent: int | str | None
    max_itemsets: int | None
    miner: str | None


@dataclass(frozen=True)
class Lines:
    """The smallest counts that are frequent and semi-frequent."""

    frequent: int
    semi_frequent: int


class Difference(NamedTuple):
    """An option's value in two sets of settings, as each is stored."""

    option: str
    old: Any
    new: Any

    def __str__(self) -> str:
        old, new = ("unset" if value in (None, (), "") else json.dumps(value, ensure_ascii=False) for value in self[1:])
        return f"{self.option}: {old} -> {new}"


def _option(group: Group, metavar: str, meaning: str, default: Any = None) -> Any:
    """A setting, and with it the command line's option. One whose default is () may repeat."""
    return field(default=default, metadata={"group": group, "metavar": metavar, "help": meaning})


@dataclass(frozen=True)
class Settings:
    table: str = _option("source", "TABLE", "The table or view that holds the baskets.", "")
    basket: tuple[str, ...] = _option("source", "COL", "The basket's key; repeat for several columns.", ())
    item: str | None = _option("source", "COL", "The item, in a table with a row per line item.")
    items: str | None = _option("source", "COL", "The array or jsonb array of items, in a table with a row per basket.")
    where: str | None = _option("source", "SQL", "Count only the rows that pass.")
    header: str | None = _option("source", "TABLE", "An orders table that the basket key refers to.")
    header_key: tuple[str, ...] = _option("source", "COL", "The header's key, in --basket's order.", ())
    header_where: str | None = _option("source", "SQL", "Count only baskets whose header passes.")
    window: str | None = _option("source", "INTERVAL", "Count only the last INTERVAL, such as '12 months'.")
    time: str | None = _option("source", "COL", "The window's time column; the header's if there is one.")
    segment: str | None = _option("source", "COL", "Mine each value, such as each store, by itself.")
    value: str | None = _option("source", "COL", "A number on each line, such as revenue, to sum for each item.")
    exclude: tuple[str, ...] = _option("source", "ITEM", "Never an item; may repeat.", ())
    max_basket_size: int | None = _option("source", "K", "Leave out baskets with more than K items.")
    labels: str | None = _option("other", "TABLE", "Where items' names are looked up.")
    label_key: str | None = _option("other", "COL", "The column of --labels that holds the item.")
    label: str | None = _option("other", "COL", "The column of --labels that holds its name.")
    min_support: Fraction | None = _option("threshold", "S", "The share of baskets that is frequent: 0.001 or 0.1%.")
    min_count: int | None = _option("threshold", "K", "The number of baskets that is frequent; the higher line holds.")
    min_confidence: Fraction = _option("threshold", "C", "Default: 50%.", Fraction(1, 2))
    decrement: Fraction = _option(
        "threshold", "D", "The width of the semi-frequent band. Default: 5%.", Fraction(1, 20)
    )
    max_length: int | None = _option("threshold", "K", "Items in an itemset. Default: no limit.")
    max_consequent: int | str = _option("threshold", "K|all", "Items on a rule's right side. Default: 1.", 1)
    max_itemsets: int = _option("threshold", "K", "Fail above this many itemsets. Default: 2000000.", 2_000_000)
    miner: str = _option("other", "|".join(MINERS), "The algorithm for full builds. Default: eclat.", "eclat")

    def updated(self, options: Mapping[str, Any]) -> Settings:
        """These settings with the given options changed, each checked by itself."""
        defaults = {setting.name: setting.default for setting in fields(self)}
        if unknown := sorted(options.keys() - defaults.keys()):
            raise UsageError(f"There is no option {unknown[0]!r}. The options are: {', '.join(defaults)}.")
        changes: dict[str, Any] = {
            name: defaults[name] if value is None else _parsed(name, value) for name, value in options.items()
        }
        return replace(self, **changes)

    def to_json(self) -> dict[str, Any]:
        return {name: str(v) if isinstance(v, Fraction) else v for name, v in asdict(self).items()}

    def differences(self, other: Settings) -> list[Difference]:
        old, new = self.to_json(), other.to_json()
        return [Difference(name, old[name], new[name]) for name in old if old[name] != new[name]]

    def line(self, baskets: int) -> Fraction:
        return max((self.min_support or 0) * Fraction(baskets), Fraction(self.min_count or 0))

    def lines(self, baskets: int) -> Lines:
        line = self.line(baskets)
        return Lines(max(1, math.ceil(line)), max(1, math.ceil(line * (1 - self.decrement))))

    def check_thresholds(self) -> None:
        if self.min_support is None and self.min_count is None:
            raise UsageError("Give --min-support or --min-count. `darm-pg suggest` helps to choose one.")

    def check_source(self) -> None:
        if not self.table:
            raise UsageError("Give --table: the table or view that holds the baskets.")
        if bool(self.item) == bool(self.items):
            raise UsageError("Give either --basket and --item (a row per line item) or --items (an array per row).")
        for option, partner in _NEEDS:
            if getattr(self, option) and not getattr(self, partner):
                raise UsageError(f"{flag(option)} needs {flag(partner)}.")
        if self.items and self.basket and not self.header:
            raise UsageError("With --items each row is a basket. Leave out --basket unless there is a --header.")
        if self.header and len(self.header_key) != len(self.basket):
            raise UsageError("Give one --header-key for each --basket column, in the same order.")


_NEEDS = [
    ("item", "basket"),
    ("header", "header_key"),
    ("header", "basket"),
    ("header_key", "header"),
    ("header_where", "header"),
    ("window", "time"),
    ("time", "window"),
    ("labels", "label_key"),
    ("labels", "label"),
    ("label_key", "labels"),
    ("label", "labels"),
]


def _parsed(name: str, value: Any) -> Any:
    if name in ("basket", "header_key", "exclude"):
        if isinstance(value, Mapping):
            raise UsageError(f"{flag(name)} is a table of keys and values. Give one value, or a list of them.")
        return tuple(map(str, many(value)))
    if name in ("min_support", "min_confidence", "decrement"):
        return share(value, flag(name), zero=name != "min_support", one=name != "decrement")
    if name == "max_consequent" and value == "all":
        return value
    if name.startswith(("min_", "max_")):
        if not (re.fullmatch("[0-9]{1,20}", str(value)) and 1 <= int(value) <= MAX_BASKETS):
            other = ", or 'all'" if name == "max_consequent" else ""
            raise UsageError(f"{flag(name)} is {value}. Give a whole number from 1 to {MAX_BASKETS:,}{other}.")
        return int(value)
    if name == "miner" and value not in MINERS:
        raise UsageError(f"--miner is {value!r}. Choose {' or '.join(MINERS)}.")
    if isinstance(value, timedelta):
        return f"{value.days} days {value.seconds}.{value.microseconds:06} seconds"
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise UsageError(f"{flag(name)} is {value!r}. Give a non-empty text, or leave the option out.")
    return value


def bounded_ratio(ratio: Fraction) -> Fraction:
    """The smallest fraction at or above `ratio` whose denominator is a possible count.

    No ratio of two counts lies between the two, so comparing with either gives the same answer,
    and with this one the products fit in bigint.
    """
    near = ratio.limit_denominator(MAX_BASKETS)
    if near >= ratio:
        return near
    # The next fraction in the Farey sequence.
    a, b = near.as_integer_ratio()
    denominator = MAX_BASKETS - (MAX_BASKETS + pow(a, -1, b)) % b
    return Fraction((1 + a * denominator) // b, denominator)
