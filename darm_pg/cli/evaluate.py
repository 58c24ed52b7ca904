"""`darm-pg evaluate`."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from darm_pg import progress
from darm_pg.cli.models import given
from darm_pg.cli.options import format_option, memory_option, with_database
from darm_pg.db.connection import Database
from darm_pg.output import counted, print_rows, printable, tell

if TYPE_CHECKING:
    from darm_pg.evaluating import Score


@click.command()
@click.argument("model")
@click.option("--holdout", metavar="SHARE|INTERVAL", help="The later baskets, such as 20% or '7 days'. Default: 10%.")
@click.option("-k", type=int, metavar="K", help="How many items to recommend. Default: 10.")
@click.option("--cases", type=int, metavar="N", help="How many of the later baskets to test on. Default: 2000.")
@click.option("--segment", metavar="VALUE", help="Only this segment.")
@memory_option
@format_option()
@with_database
def evaluate(database: Database, model: str, output_format: str, **options: Any) -> None:
    """Test recommendations on the model's later baskets. Changes nothing."""
    from darm_pg import evaluating  # Imported here to keep NumPy out of `darm-pg --help`.

    with progress.shown():
        result = evaluating.evaluate(database, model, **given(options))
    summary = (
        f"Learned from {counted(result.earlier_baskets, 'basket')}. Tested {counted(result.k, 'recommendation')} on "
        f"{result.scores[0].cases:,} of the {counted(result.later_baskets, 'basket')} {result.boundary}."
    )
    if output_format == "table":
        print(printable(summary) + "\n")
        rows = list(map(_cells, result.scores))
    else:
        tell(summary)
        rows = list(map(asdict, result.scores))
    print_rows(list(rows[0]), rows, output_format)


def _cells(score: Score) -> dict[str, Any]:
    return {
        "for a": score.kind,
        "recommender": score.recommender,
        "hit rate": f"{score.hit_rate:5.1%} ± {score.margin:.1%}",
        "gain": None if score.gain is None else f"{score.gain:+5.1%} ± {score.gain_margin:.1%}",
        "filled rows": f"{score.filled:6.1%}",
        "catalogue shown": f"{score.catalogue:6.1%}",
    }
