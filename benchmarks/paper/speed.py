"""The DARM paper's figures 4 to 9: run times, speed-ups and scaling."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from statistics import mean

import numpy as np

from benchmarks.paper.measuring import ALGORITHMS, MATRIX, OURS, PRINTED, REMINING, Outcome, measure, oldest
from benchmarks.paper.presenting import COLOUR, draw_times, panels, saved, table

DATA_SETS = {f"D{size}-d{size // 5}": (1000 * size, 200 * size) for size in (50, 100, 150)}
SUPPORTS = [Fraction(step, 1000) for step in range(1, 11)]
CLAIMED = {"DUA": 1.14, "EDUA": 1.62, MATRIX: 1.62}

Row = Mapping[str, Outcome]
Grid = Mapping[str, Sequence[Row]]
"""For each data set, a row for each support."""


def measure_grid() -> Grid:
    return {name: [measure(oldest(*sizes, support)) for support in SUPPORTS] for name, sizes in DATA_SETS.items()}


def _times(rows: Sequence[Row]) -> dict[str, list[float]]:
    return {name: [row[name].ms() for row in rows] for name in rows[0]}


def run_times(grid: Grid, folder: Path) -> str:
    figure, axes = panels(len(grid))
    percents = [float(100 * support) for support in SUPPORTS]
    for own, (name, rows) in zip(axes, grid.items(), strict=True):
        draw_times(own, percents, _times(rows), f"T10.I4 {name}", "Minimum support (%)")
    cells = [
        [f"{name}, {percents[step]:g}%", *(outcome.ms() for outcome in rows[step].values())]
        for name, rows in grid.items()
        for step in (0, 4, 9)
    ]
    plot = saved(figure, folder / "run-times.png", "CPU time against minimum support")
    return f"{plot}\n\n{table(['CPU time (ms)', *ALGORITHMS], cells)}"


def speed_ups(grid: Grid, folder: Path) -> str:
    cells = [row for rows in grid.values() for row in rows]

    def ratio(rival: str, own: str, rival_without: str = "", own_without: str = "") -> float:
        return mean(row[rival].ms(rival_without) / row[own].ms(own_without) for row in cells)

    bars = {
        "The paper's claim": (CLAIMED, COLOUR["Apriori"]),
        PRINTED: ({rival: ratio(rival, PRINTED) for rival in CLAIMED}, COLOUR[PRINTED]),
        "The same without Update_SF": ({r: ratio(r, PRINTED, own_without="Update_SF") for r in CLAIMED}, "#E8C4D8"),
        OURS: ({rival: ratio(rival, OURS) for rival in CLAIMED}, COLOUR[OURS]),
    }
    figure, (axes,) = panels(1)
    places = np.arange(len(CLAIMED))
    for offset, (label, (ratios, colour)) in enumerate(bars.items()):
        drawn = axes.bar(places + 0.2 * offset, list(ratios.values()), 0.19, label=label, color=colour)
        axes.bar_label(drawn, fmt="%.2f")
    axes.set_xticks(places + 0.3, [f"against {rival}" for rival in CLAIMED])
    axes.set_ylabel("Times as fast")

    rivals = [*CLAIMED, PRINTED, REMINING, "Apriori"]
    rows = [
        [
            rival,
            *(f"{ratios[rival]:.2f}" if rival in CLAIMED else "" for ratios, _ in list(bars.values())[:-1]),
            f"**{ratio(rival, OURS):.2f}**",
            f"{min(row[rival].ms() / row[OURS].ms() for row in cells):.2f}",
            f"{ratio(rival, OURS, rival_without='match'):.2f}" if rival in CLAIMED else "",
        ]
        for rival in rivals
    ]
    header = ["Times as fast as", *bars, f"{OURS} at its worst", f"{OURS} if joins and look-ups were free"]
    return f"{saved(figure, folder / 'speed-ups.png', 'Mean speed-ups')}\n\n{table(header, rows)}"


def scaling(folder: Path) -> str:
    names = [name for name in ALGORITHMS if name != "Apriori"]
    series = {
        ("D = 100,000", "Deleted baskets (thousands)"): {d: (100, d) for d in (5, 10, 20, 30, 40)},
        ("d = 20,000", "Original baskets (thousands)"): {size: (size, 20) for size in (50, 100, 200, 400, 800)},
    }
    figure, axes = panels(len(series))
    cells = []
    for own, ((title, label), points) in zip(axes, series.items(), strict=True):
        rows = [measure(oldest(1000 * size, 1000 * d, SUPPORTS[0]), names) for size, d in points.values()]
        draw_times(own, list(points), _times(rows), title, label)
        for (size, d), row in zip(points.values(), rows, strict=True):
            cells.append([f"D{size}-d{d}", *(outcome.ms() for outcome in row.values())])
    plot = saved(figure, folder / "scaling.png", "CPU time against the sizes of the decrement and of the original")
    return f"{plot}\n\n{table(['CPU time (ms)', *names], cells)}"
