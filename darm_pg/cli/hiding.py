"""hide, unhide, publish, unpublish and sanitize."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from itertools import islice
from typing import Any

import click

from darm_pg import progress
from darm_pg.cli.options import Command, combined, format_option, memory_option, with_database
from darm_pg.cli.run import now_option
from darm_pg.db.connection import Database
from darm_pg.hiding import policies, publishing, sanitizing
from darm_pg.hiding.lattice import ListedRule
from darm_pg.hiding.secrets import HidingWarning
from darm_pg.hiding.withholding import Bound, Withheld
from darm_pg.output import counted, print_rows, printable, tell

_PREVIEW_ROWS = 20
_LISTS = {"withheld": Withheld, "lost-rules": ListedRule, "bounds": Bound, "ghost-rules": ListedRule}
_TITLES = {
    "withheld": "Withheld",
    "lost-rules": "Innocent rules lost",
    "bounds": "What the release still proves of each sensitive itemset",
}

_arguments = combined(click.argument("model"), click.argument("audience"))
_policy_options = combined(
    click.option("--item", multiple=True, metavar="ITEM", help="An item of the itemset, or its label; repeats."),
    click.option("--if", "if_item", multiple=True, metavar="ITEM", help="On the rule's left side; repeats."),
    click.option("--then", "then_item", multiple=True, metavar="ITEM", help="On the rule's right side; repeats."),
    click.option("--confidence", metavar="C", help="Every rule at or above this confidence: 0.9 or 90%."),
    click.option("--items-from", metavar="SQL", help="Each item that this query returns, whenever it is run."),
)
_segment_option = click.option(
    "--segment", metavar="VALUE", help="The one segment to share, if the model has segments."
)


def _list_option(*choices: str) -> Callable[[Command], Command]:
    return click.option("--list", "listed", type=click.Choice(choices), help="Print all of these, not the summary.")


@contextmanager
def _working() -> Iterator[None]:
    """Show progress, and then the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", HidingWarning)
        try:
            with progress.shown():
                yield
        finally:
            tell(*(f"Warning: {warning.message}" for warning in caught))


@click.command()
@_arguments
@_policy_options
@with_database
def hide(database: Database, model: str, audience: str, **options: Any) -> None:
    """Keep an itemset, a rule, all confident rules or a query's items from an audience."""
    with _working():
        hidden = policies.hide(database, model, audience, **options)
    matched = "frequent itemset" if options["confidence"] is None else "rule"
    tell(
        f"Policy {hidden.policy} {'was added' if hidden.is_new else 'exists already'}; "
        f"it matches {counted(hidden.matches, matched)} now."
    )
    if hidden.removed_from_release:
        tell(f"Removed {counted(hidden.removed_from_release, 'itemset')} from the current release.")


@click.command()
@_arguments
@_policy_options
@click.option("--all", is_flag=True, help="Every policy of this audience.")
@with_database
def unhide(database: Database, model: str, audience: str, **options: Any) -> None:
    """Remove a policy. The audience sees no more until the next release."""
    removed = policies.unhide(database, model, audience, **options)
    tell("Removed the policy." if removed == 1 else f"Removed {removed:,} policies.")


@click.command()
@_arguments
@click.option("--schema", metavar="S", help="A schema for this release alone. Default: that of the last one.")
@click.option("--grant", multiple=True, metavar="ROLE", help="Let this role read the release; repeats.")
@_segment_option
@click.option(
    "--involving", metavar="SQL", help="Only what has an item that this query returns. Later releases keep it."
)
@click.option("--everything", is_flag=True, help="No longer keep to the last release's --involving.")
@click.option("--labels/--no-labels", default=None, help="Whether items come with their labels. Default: they do.")
@click.option("--dry-run", is_flag=True, help="Show what would be withheld, and why; change nothing.")
@click.option(
    "--min-distance",
    type=int,
    default=publishing.MIN_DISTANCE,
    metavar="K",
    help=f"Refuse a release under K baskets away from the last. Default: {publishing.MIN_DISTANCE}.",
)
@click.option("--hide-nothing", is_flag=True, help="Allow an audience that has no policy.")
@_list_option(*_TITLES)
@format_option(default=None)
@with_database
def publish(
    database: Database, model: str, audience: str, listed: str | None, output_format: str | None, **options: Any
) -> None:
    """Give an audience a frozen release of the last run, without its secrets."""
    with _working():
        result = publishing.publish(database, model, audience, **options)
    if listed or output_format:
        _print(result, listed, output_format)
        return
    print(
        printable(f"Release {result.release} {'would hold' if options['dry_run'] else f'in {result.schema} holds'} ")
        + f"{counted(result.itemsets, 'itemset')} and {counted(result.rules, 'rule')} of "
        f"{counted(result.baskets, 'basket')} (frequent: {result.min_count:,}).\n"
        f"Withheld: {counted(result.sensitive_itemsets, 'sensitive itemset')} and, to stop inferences, "
        f"{counted(result.lost_itemsets, 'innocent one')} with {counted(result.lost_rules, 'rule')}."
    )
    if result.involving:
        print(printable(f"It keeps to what involves the items of: {result.involving}"))
    for name, title in _TITLES.items() if options["dry_run"] else ():
        if rows := list(islice(_rows(result, name), _PREVIEW_ROWS + 1)):
            print(f"\n{title}:")
            print_rows(_columns(_LISTS[name]), rows[:_PREVIEW_ROWS], "table")
            if len(rows) > _PREVIEW_ROWS:
                print(f"... and more: --list {name} prints them all.")


@click.command()
@_arguments
@click.option("--segment", metavar="VALUE", help="Only this segment's release. Default: all of the audience's.")
@with_database
def unpublish(database: Database, model: str, audience: str, segment: str | None) -> None:
    """Drop an audience's release. Its policies stay."""
    dropped = publishing.unpublish(database, model, audience, segment=segment)
    tell("Dropped the release." if dropped else "It was dropped already.")


@click.command()
@_arguments
@click.option("--into", required=True, metavar="T", help="The new table, T(basket, item).")
@_segment_option
@click.option(
    "--margin",
    default=sanitizing.MARGIN,
    metavar="M",
    help=f"How far under the frequent line sensitive itemsets must fall. Default: {sanitizing.MARGIN}.",
)
@now_option
@memory_option
@_list_option("lost-rules", "ghost-rules")
@format_option(default=None)
@with_database
def sanitize(
    database: Database, model: str, audience: str, listed: str | None, output_format: str | None, **options: Any
) -> None:
    """Copy the baskets, less a few items, so that the audience's secrets cannot be mined."""
    with _working():
        result = sanitizing.sanitize(database, model, audience, **options)
    if listed or output_format:
        _print(result, listed, output_format)
        return
    print(
        f"{printable(result.table)} holds {counted(result.baskets, 'basket')}. "
        f"Removed {counted(result.removed_items, 'item')} ({100 * result.share_changed:.3g}% of all) "
        f"from {counted(result.changed_baskets, 'basket')}.\n"
        f"Hidden: {counted(result.sensitive_itemsets, 'sensitive itemset')}, each now in at most "
        f"{counted(result.ceiling, 'basket')} (frequent: {result.min_count:,}).\n"
        f"Mining the copy found {counted(result.hiding_failures, 'hiding failure')}, "
        f"{counted(result.lost_itemsets, 'lost itemset')}, {counted(result.lost_rules, 'lost rule')} "
        f"and {counted(result.ghost_rules, 'ghost rule')}."
    )


def _print(result: Any, listed: str | None, output_format: str | None) -> None:
    rows = _rows(result, listed) if listed else [vars(result)]
    print_rows(_columns(_LISTS[listed] if listed else result), rows, output_format or "table")


def _rows(result: Any, listed: str) -> Iterator[dict[str, Any]]:
    return map(vars, getattr(result, f"list_{listed.replace('-', '_')}")())


def _columns(record: Any) -> list[str]:
    return [field.name for field in fields(record) if field.repr]
