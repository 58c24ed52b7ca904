"""Hit rates of darm.recommend, at the settings that `suggest` picks, beside those of tuned rivals."""

from __future__ import annotations

import statistics
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from benchmarks.baskets import Baskets
from benchmarks.harness import Bench, bench, heading, row, times
from benchmarks.recommending.contest import TEST_CASES, VALIDATION_CASES, K, Split, tuned_hits
from benchmarks.recommending.rivals import RIVALS
from benchmarks.recommending.shops import SHOPS
from darm_pg.evaluating.cases import CART_SIZES
from darm_pg.evaluating.scratch import Question, Scratch

SOURCE: dict[str, Any] = {"table": "lines", "basket": "basket", "item": "item"}


def append(b: Bench, baskets: Baskets, first_key: int) -> None:
    b.conn.execute("CREATE TABLE IF NOT EXISTS lines (basket integer, item integer)")
    keys = np.repeat(np.arange(baskets.size) + first_key, baskets.lengths).tolist()
    with b.conn.cursor().copy("COPY lines FROM STDIN") as copy:
        copy.write("".join(map("{}\t{}\n".format, keys, baskets.items.tolist())))
    b.conn.execute("CREATE INDEX IF NOT EXISTS lines_basket ON lines (basket)")
    b.conn.execute("VACUUM ANALYZE lines")


def our_hits(b: Bench, test: Split) -> tuple[dict[str, Any], NDArray[np.bool_]]:
    """The model sees the earlier baskets alone. With the later ones added, `evaluate` must count the same hits."""
    append(b, test.earlier, 0)
    options = b.client.suggest(**SOURCE, goal="recommendations").options
    b.client.create("m", **options)
    hits = []
    for kind in CART_SIZES:
        answers = Scratch(b.conn, "m").answers([Question(None, case.cart(kind)) for case in test.cases], K)
        if not all(answer.items for answer in answers):
            raise RuntimeError("An answer is empty.")
        hits.append([case.hidden in answer.items for case, answer in zip(test.cases, answers, strict=True)])

    append(b, test.later, test.earlier.size)
    scores = [score for score in b.client.evaluate("m", cases=TEST_CASES).scores if score.recommender == "model"]
    if [score.hit_rate for score in scores] != [np.mean(own[: scores[0].cases]) for own in hits]:
        raise RuntimeError(f"evaluate counts other hits: {scores}")
    b.discard("lines")
    return {name: value for name, value in options.items() if name not in SOURCE}, np.array(hits)


def rival_hits(rival: str, test: Split, cache: Path | None) -> NDArray[np.bool_]:
    if cache and cache.exists():
        return np.load(cache)["hits"]
    settings, hits = tuned_hits(rival, Split.of(test.earlier, test.item_count, VALIDATION_CASES), test)
    if cache:
        np.savez(cache, settings=settings, hits=hits)
    return hits


@click.command(help=__doc__)
@click.option("--data", required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--cache", type=click.Path(exists=True, file_okay=False, path_type=Path), help="Keeps rivals' hits.")
def main(data: Path, cache: Path | None) -> None:
    ratios: dict[str, list[float]] = {rival: [] for rival in (*RIVALS, "The best")}
    picked = {}
    title = f"Percent of hidden items among {K} recommendations"
    heading(title, "Shop", "Case", "darm-pg", *RIVALS, "Ratio to the best", "Gain over best-sellers")
    with bench() as b:
        for shop, read in SHOPS.items():
            baskets = read(data)
            test = Split.of(baskets, int(baskets.items.max()) + 1, TEST_CASES)
            picked[shop], ours = our_hits(b, test)
            theirs = {rival: rival_hits(rival, test, cache and cache / f"{shop} {rival}.npz") for rival in RIVALS}
            for place, kind in enumerate(CART_SIZES):
                rate, rates = ours[place].mean(), [hits[place].mean() for hits in theirs.values()]
                for rival, other in zip(ratios, [*rates, max(rates)], strict=True):
                    ratios[rival].append(rate / other)
                gain = _gain(test, ours[place].astype(int) - theirs["Best-sellers"][place])
                row(shop, kind, *(f"{100 * own:.1f}" for own in (rate, *rates)), times(rate / max(rates)), gain)
    heading("Mean ratio of darm-pg's hit rate to each rival's", *ratios)
    row(*(f"{statistics.mean(own):.3f}" for own in ratios.values()))
    heading("What `suggest --goal recommendations` picked", "Shop", "Options")
    for shop, options in picked.items():
        row(shop, options)


def _gain(test: Split, differences: NDArray[np.int_]) -> str:
    """In points, with its 95% margin. Cases from one basket count as one observation."""
    basket = np.arange(len(differences)) % int((test.later.lengths > 1).sum())
    by_basket = np.bincount(basket, differences) / np.bincount(basket)
    return f"{100 * differences.mean():+.1f} ± {196 * by_basket.std() / len(by_basket) ** 0.5:.1f}"


if __name__ == "__main__":
    main()
