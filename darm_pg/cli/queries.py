"""itemsets, rules, pairs, compare, segments and recommend."""

import sys
from typing import Any

import click

from darm_pg import queries
from darm_pg.cli.options import combined, format_option, with_database
from darm_pg.db.connection import Database
from darm_pg.output import print_rows, tell
from darm_pg.queries import listings, operations
from darm_pg.queries.selection import Selection
from darm_pg.queries.subject import reading

_labels_option = click.option(
    "--labels/--no-labels", default=None, help="Show names from the model's labels table. Default: if it has one."
)
_filter_options = combined(
    click.option("--segment", multiple=True, metavar="VALUE", help="Only this segment; repeats."),
    click.option("--item", multiple=True, metavar="ITEM", help="Must hold this item or label; repeats."),
    click.option("--any-item", multiple=True, metavar="ITEM", help="Must hold at least one of these; repeats."),
    click.option("--min-size", type=int, metavar="K", help="At least this many items."),
    click.option("--max-size", type=int, metavar="K", help="At most this many items."),
    click.option("--min-count", type=int, metavar="K", help="In at least this many baskets."),
    click.option("--min-support", metavar="S", help="In at least this share of baskets: 0.001 or 0.1%."),
    click.option("--having", multiple=True, metavar="TEST", help="Any measure, such as 'count < 100'; repeats."),
    click.option("--limit", type=int, metavar="K", help="Only the first K rows."),
    _labels_option,
    format_option(),
)
_sort_option = click.option("--sort", multiple=True, metavar="COLUMN[:asc|:desc]", help="Default: best first; repeats.")
_spread_options = combined(
    click.option("--spread", metavar="COL", help="Count this column's distinct values, such as customers, for each."),
    click.option("--live", is_flag=True, help="Count in the source as it is now, not as of the last run."),
)
_side_options = combined(
    click.option("--if", "if_item", multiple=True, metavar="ITEM", help="This item is on the left side; repeats."),
    click.option("--then", "then_item", multiple=True, metavar="ITEM", help="This item is on the right side; repeats."),
    click.option("--min-confidence", metavar="C", help="At least this confidence: 0.8 or 80%."),
    click.option("--min-lift", metavar="L", help="At least this lift."),
    click.option("--non-redundant", is_flag=True, help="Leave out rules that a simpler one matches in confidence."),
)
_rule_options = combined(
    _side_options,
    click.option("--significant", is_flag=True, help="Only rules whose adjusted p-value is at most 0.05."),
    click.option("--measure", "measures", multiple=True, metavar="NAME|all", help="Also show this measure; repeats."),
    _spread_options,
)


@click.command()
@click.argument("model")
@click.option("--semi-frequent", is_flag=True, help="Those just under the frequent line.")
@click.option("--closed", is_flag=True, help="Those with no frequent superset of the same count.")
@click.option("--maximal", is_flag=True, help="Those with no frequent superset.")
@_sort_option
@_filter_options
@with_database
def itemsets(database: Database, model: str, output_format: str, **options: Any) -> None:
    """List a model's frequent itemsets, the commonest first."""
    kinds: list[Any] = [kind for kind in ("semi-frequent", "closed", "maximal") if options.pop(kind.replace("-", "_"))]
    if len(kinds) > 1:
        raise click.UsageError(f"--{kinds[0]} and --{kinds[1]} are different lists. Give one of them.")
    with reading(database, model) as subject:
        _show(operations.select_itemsets(subject, kind=kinds[0] if kinds else "frequent", **options), output_format)


def _measures(listing: listings.Listing[Any]) -> str:
    return ", ".join(name for name in listing.fields[2:] if name != "segment")


@click.command(epilog=f"Measures: {_measures(listings.RULES)}.")
@click.argument("model")
@_rule_options
@click.option("--changes", is_flag=True, help="The rules that appeared or vanished in recent runs.")
@_sort_option
@_filter_options
@with_database
def rules(database: Database, model: str, changes: bool, output_format: str, **options: Any) -> None:
    """List a model's rules, the highest lift first."""
    if changes and any([options.pop(name) for name in ("significant", "non_redundant", "measures", "spread", "live")]):  # noqa: C419
        raise click.UsageError(
            "--significant, --non-redundant, --measure and --spread judge current rules. Drop --changes."
        )
    with reading(database, model) as subject:
        select = operations.select_rule_changes if changes else operations.select_rules
        _show(select(subject, **options), output_format)


@click.command(epilog=f"Measures: {_measures(listings.PAIRS)}.")
@click.argument("model")
@_rule_options
@_sort_option
@_filter_options
@with_database
def pairs(database: Database, model: str, output_format: str, **options: Any) -> None:
    """List each frequent pair once, the highest lift first.

    Confidence is judged from --if to --then, or else in the stronger direction.
    """
    with reading(database, model) as subject:
        _show(operations.select_pairs(subject, **options), output_format)


@click.command()
@click.argument("model")
@click.option("--where", required=True, metavar="SQL", help="A condition that selects the first group of baskets.")
@click.option("--against", required=True, metavar="SQL", help="One that selects the second group.")
@click.option("--significant", is_flag=True, help="Only differences whose adjusted p-value is at most 0.05.")
@_spread_options
@_side_options
@_filter_options
@with_database
def compare(database: Database, model: str, output_format: str, **options: Any) -> None:
    """Count a model's rules in two groups of its baskets, the clearest differences first.

    The filters choose among the model's rules, as in `rules`.
    """
    from darm_pg.queries import comparing  # It loads NumPy.

    _print(comparing.compare(database, model, **options), output_format)


@click.command()
@click.argument("model")
@format_option()
@with_database
def segments(database: Database, model: str, output_format: str) -> None:
    """List a model's segments, the largest first."""
    _print(queries.segments(database, model), output_format)


@click.command()
@click.argument("model")
@click.argument("cart", metavar="ITEM...", nargs=-1)
@click.option("-k", "--limit", "k", type=int, default=10, metavar="K", help="How many items. Default: 10.")
@click.option("--segment", metavar="VALUE", help="The segment, in a model that has them.")
@click.option("--fill/--no-fill", default=True, help="Whether best-sellers fill the gaps. Default: they do.")
@_labels_option
@format_option()
@with_database
def recommend(database: Database, model: str, cart: tuple[str, ...], output_format: str, **options: Any) -> None:
    """Rank the items most likely to join a cart."""
    _print(queries.recommend(database, model, cart, **options), output_format)


def _show(selection: Selection[Any], output_format: str) -> None:
    # A terminal needs control characters spelled out; a file or a pipe can take the server's own bytes.
    if output_format == "table" or sys.stdout.isatty():
        _print(selection.rows(), output_format)
        return
    selection.export(sys.stdout.buffer, output_format)
    sys.stdout.buffer.flush()
    tell(*selection.subject.notes)


def _print(rows: queries.Rows[Any], output_format: str) -> None:
    if rows or output_format != "table":
        print_rows(rows.columns, ({name: getattr(row, name) for name in rows.columns} for row in rows), output_format)
    tell(*rows.notes)
