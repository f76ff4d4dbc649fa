"""Draws the chart of a benchmark run from its JSON file. Needs no GPU."""

import argparse
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.results import Row, Run

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FASTER, _SLOWER, _PEER = "#1b7f5c", "#c8553d", "#444444"


def draw(run: Run, path: Path) -> None:
    """A panel for each suite and a bar for each row: our speed over the peer's."""
    # Imported here because it takes seconds, which a run without a chart should not pay.
    from matplotlib.figure import Figure

    suites: dict[str, list[Row]] = {}
    for row in run.rows:
        suites.setdefault(row.suite, []).append(row)
    columns = 1 if len(suites) < 3 else 2
    lengths = [len(rows) + 2 for rows in suites.values()]
    heights = [max(lengths[first : first + columns]) for first in range(0, len(lengths), columns)]

    figure = Figure(figsize=(1 + 6.5 * columns, 0.9 + 0.27 * sum(heights)), layout="constrained")
    grid = figure.add_gridspec(len(heights), columns, height_ratios=heights)
    for index, (suite, rows) in enumerate(suites.items()):
        _draw_suite(figure.add_subplot(grid[divmod(index, columns)]), suite, rows)
    peers = " or ".join(sorted({row.peer for row in run.rows if row.peer})) or "the peer"
    title = f"torch_gemm's speed over that of {peers}\n{run.title()}"
    figure.suptitle(title, fontsize=11, wrap=True)
    figure.savefig(path, dpi=130)


def _draw_suite(axes: "Axes", suite: str, rows: Sequence[Row]) -> None:
    ratios = [row.ratio for row in rows if row.ratio is not None]
    for position, row in enumerate(rows):
        if row.ratio is not None and row.microseconds is not None:
            axes.barh(position, row.ratio, height=0.7, color=_FASTER if row.ratio >= 1 else _SLOWER)
            rate = row.flops / row.microseconds / 1e6
            digits = max(0, 2 - math.floor(math.log10(max(rate, 0.1))))
            ratio = f"{row.ratio:.2f}" if row.ratio >= 0.1 else f"{row.ratio:.3f}"
            text = f"{ratio}\N{MULTIPLICATION SIGN}   {rate:.{digits}f} TFLOP/s"
        else:
            text = row.problems[0].partition(":")[0].lower() if row.problems else "no peer"
        # Labels start right of the line at 1, so that it never strikes through them.
        axes.text(max(row.ratio or 0, 1), position, f"  {text}", va="center", fontsize=8)

    one_shape = len({row.shape for row in rows}) == 1 and len(rows) > 1
    if one_shape:
        title = f"{rows[0].shape}"
        labels = [row.forced or "planner's choice" for row in rows]
    else:
        title = suite
        labels = [f"{row.name} ({row.forced})" if row.forced else row.name for row in rows]
    if len(ratios) > 1 and len({row.forced for row in rows}) == 1:
        title += f": geometric mean {statistics.geometric_mean(ratios):.2f}\N{MULTIPLICATION SIGN}"
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    axes.axvline(1, color=_PEER, linewidth=1, linestyle="--")
    axes.set_yticks(range(len(rows)), labels)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xlim(0, 1.4 * max([1.0, *ratios]))
    axes.tick_params(labelsize=8, left=False)
    axes.spines[["top", "right"]].set_visible(False)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path, help="a JSON file from python -m benchmarks")
    parser.add_argument("chart", type=Path, nargs="?", help="default: a PNG beside the results")
    arguments = parser.parse_args(argv)
    try:
        run = Run.load(arguments.results)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"{arguments.results} does not hold a benchmark's results: {error}")
    path = arguments.chart or arguments.results.with_suffix(".png")
    draw(run, path)
    print(f"Wrote {path}")


if __name__ == "__main__":
    main()
