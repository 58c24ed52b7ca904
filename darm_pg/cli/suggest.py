"""`darm-pg suggest`."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from darm_pg import progress
from darm_pg.cli.models import given, source_options
from darm_pg.cli.options import format_option, memory_option, with_database
from darm_pg.cli.run import now_option
from darm_pg.db.connection import Database
from darm_pg.models.arguments import flag
from darm_pg.output import counted, print_rows, printable, tell

if TYPE_CHECKING:
    from darm_pg.suggesting import Suggestion, Trial


@click.command()
@source_options
@click.option("--goal", type=click.Choice(["rules", "recommendations"]), help="What the model is for. Default: rules.")
@click.option("--min-confidence", metavar="C", help="Default: 50%, or lower if that gives hardly any rules.")
@click.option("--max-length", metavar="K", help="Items in an itemset. Default: no limit, and 2 where that helps.")
@click.option("--max-itemsets", metavar="K", help="The limit that the model will have. Default: 2000000.")
@now_option
@memory_option
@format_option()
@with_database
def suggest(database: Database, output_format: str, **options: Any) -> None:
    """Show what thresholds would yield, and recommend one. Changes nothing."""
    from darm_pg import suggesting  # Imported here to keep NumPy out of `darm-pg --help`.

    with progress.shown():
        suggestion = suggesting.suggest(database, **given(options))
    if output_format == "table":
        _print_for_reading(suggestion)
        print(printable(_advice(suggestion), keep_lines=True))
    else:
        rows = [asdict(trial) | {"recommended": trial is suggestion.recommended} for trial in suggestion.trials]
        print_rows([*suggesting.Trial.__match_args__, "recommended"], rows, output_format)
        tell(_advice(suggestion))


def _print_for_reading(suggestion: Suggestion) -> None:
    if not (trials := suggestion.trials):
        return
    is_tested = any(trial.page_hit_rate is not None for trial in trials)
    basis = (
        f", confidence {trials[0].min_confidence}" * (not is_tested) + ", estimated from a sample" * trials[0].estimated
    )
    print(f"{counted(suggestion.baskets, 'basket')}, {counted(suggestion.items, 'item')}{basis}\n")
    cells = _recommendation_cells if is_tested else _rule_cells
    rows = [
        _setting_cells(trial) | cells(trial) | {"": "<- recommended" * (trial is suggestion.recommended)}
        for trial in trials
    ]
    print_rows([column for column in rows[0] if any(row[column] not in (None, "") for row in rows)], rows, "table")
    print()
    if any(trial.itemsets is None for trial in trials):
        print(f"Too many: over {suggestion.most_itemsets:,} frequent and semi-frequent itemsets.\n")


def _setting_cells(trial: Trial) -> dict[str, Any]:
    return {
        "support": trial.min_support,
        "count": trial.min_count,
        "max length": trial.max_length,
        "max basket size": trial.max_basket_size,
        "itemsets": "too many" if trial.itemsets is None else trial.itemsets,
    }


def _rule_cells(trial: Trial) -> dict[str, Any]:
    return {
        "rules": trial.rules,
        "informative": trial.informative,
        "longest": trial.longest if trial.longest_is_exact else f"at least {trial.longest}",
        "items in informative rules": _percent(trial.in_informative),
    }


def _recommendation_cells(trial: Trial) -> dict[str, Any]:
    return {
        "items recommending": _percent(trial.recommending),
        "page hit rate": _percent(trial.page_hit_rate),
        "cart hit rate": _percent(trial.cart_hit_rate),
    }


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{share:6.1%}"


def _advice(suggestion: Suggestion) -> str:
    if not (suggestion.options and suggestion.recommended):
        return suggestion.reason
    return (
        f"Recommended: {_arguments(suggestion.recommended.options)}\n{suggestion.reason}\n\n"
        f"  darm-pg create MODEL {_arguments(suggestion.options)}"
    )


def _arguments(options: Mapping[str, Any]) -> str:
    words = []
    for name, values in options.items():
        for value in values if isinstance(values, tuple) else [values]:
            words += [flag(name), str(value)]
    return shlex.join(words)
