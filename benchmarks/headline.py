"""Draws the README's chart of whole steps from the table in docs/performance.md. Needs no GPU."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

_DOCS = Path(__file__).resolve().parents[1] / "docs"


def read_steps(page: str) -> list[tuple[str, str, float]]:
    """The call, the step and the ratio of each row under the heading "Whole steps"."""
    section = page.partition("\n## Whole steps\n")[2].partition("\n#")[0]
    rows = re.findall(r"^\| `(.+?)` \| (.+?) \|.* ([\d.]+)× \|$", section, flags=re.MULTILINE)
    return [(call, step.replace("`", ""), float(ratio)) for call, step, ratio in rows]


def draw(steps: Sequence[tuple[str, str, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 0.8 + 0.24 * len(steps)), layout="constrained")
    axes = figure.subplots()
    for call in dict.fromkeys(call for call, _, _ in steps):
        rows = {row: ratio for row, (own, _, ratio) in enumerate(steps) if own == call}
        bars = axes.barh(list(rows), list(rows.values()), height=0.7, label=call)
        axes.bar_label(bars, fmt="%.2f×", padding=3, fontsize=8)
    axes.axvline(1, color="#444444", linewidth=1, linestyle="--")
    axes.set_yticks(range(len(steps)), [step for _, step, _ in steps])
    axes.set_ylim(len(steps) - 0.5, -0.5)
    axes.set_xlim(0, 1.6 * max(ratio for _, _, ratio in steps))
    axes.set_title("Speed over PyTorch's, on an H100", loc="left", fontsize=10, fontweight="bold")
    axes.tick_params(labelsize=8, left=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=8, loc="upper right")
    figure.savefig(path, dpi=130)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.headline", description=__doc__)
    parser.add_argument("chart", type=Path, nargs="?", default=_DOCS / "images" / "models.png")
    path = parser.parse_args(argv).chart
    draw(read_steps((_DOCS / "performance.md").read_text()), path)
    print(f"Wrote {path}")


if __name__ == "__main__":
    main()
