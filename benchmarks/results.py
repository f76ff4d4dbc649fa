"""What a benchmark run found, as text and as JSON. Needs neither PyTorch nor a GPU."""

import argparse
import dataclasses
import json
import statistics
from pathlib import Path


def add_output_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    """Gives the arguments an `output` and a `name`, which say where a run is saved."""
    add = parser.add_argument
    add("--output", type=Path, default=Path("results"), help="a folder (default: %(default)s)")
    add("--name", default=name, help="of the JSON file (default: %(default)s)")


def describe_timing(separated: bool) -> str:
    return "timed behind another kernel" if separated else "timed back to back"


@dataclasses.dataclass
class Row:
    """One shape, computed by one of our kernels and by the peer."""

    suite: str
    name: str
    shape: str
    flops: int
    forced: str | None = None  # The kernel that was asked for.
    kernel: str | None = None  # The plan that ran.
    microseconds: float | None = None
    peer: str | None = None
    peer_microseconds: float | None = None
    problems: list[str] = dataclasses.field(default_factory=list)
    peer_problems: list[str] = dataclasses.field(default_factory=list)

    @property
    def ratio(self) -> float | None:
        """Our speed over the peer's. A wrong result has none."""
        if self.problems or self.microseconds is None or self.peer_microseconds is None:
            return None
        return self.peer_microseconds / self.microseconds

    @property
    def failed(self) -> bool:
        return any(not problem.startswith("not supported") for problem in self.problems)


@dataclasses.dataclass
class Run:
    device: str
    torch_version: str
    batch_invariant: bool
    separated: bool  # Each call was timed behind another kernel, and not back to back.
    rows: list[Row] = dataclasses.field(default_factory=list)

    def title(self) -> str:
        parts = [self.device, f"PyTorch {self.torch_version}"]
        if self.device == "CPU":
            parts.append("no GPU kernel ran")
        if self.batch_invariant:
            parts.append("batch-invariant mode")
        return ", ".join([*parts, describe_timing(self.separated)])

    def save(self, path: Path) -> None:
        """Replaces `path` in one step, so that an interrupted run leaves a whole file."""
        content = dataclasses.asdict(self)
        for fields, row in zip(content["rows"], self.rows, strict=True):
            fields["ratio"] = row.ratio
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(content, indent=1) + "\n")
        partial.replace(path)

    @staticmethod
    def load(path: Path) -> "Run":
        content = json.loads(path.read_text())
        for fields in content["rows"]:
            del fields["ratio"]
        return Run(**{**content, "rows": [Row(**fields) for fields in content["rows"]]})

    def summary(self) -> list[str]:
        """A line for each suite and forced kernel: the geometric mean and the worst case."""
        groups: dict[str, list[Row]] = {}
        for row in self.rows:
            groups.setdefault(f"{row.suite} {row.forced or ''}".strip(), []).append(row)
        lines = []
        for label, rows in groups.items():
            ratios = [(row.ratio, row.name) for row in rows if row.ratio is not None]
            parts = []
            if ratios:
                mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
                worst, name = min(ratios)
                parts.append(f"geometric mean {mean:.3f}x, worst {worst:.3f}x ({name})")
            if len(ratios) < len(rows):
                parts.append(f"{len(rows) - len(ratios)} of {len(rows)} shapes have no ratio")
            lines.append(f"{label:<{max(map(len, groups))}}  {'; '.join(parts)}")
        return lines


HEADER = (
    f"{'':<26}{'MxNxK':<27}{'us':>9}{'TFLOP/s':>8}{'peer us':>9}{'TFLOP/s':>8}{'ratio':>7}  kernel"
)


def format_row(row: Row) -> str:
    def speed(microseconds: float | None) -> str:
        if microseconds is None:
            return f"{'-':>9}{'-':>8}"
        return f" {microseconds:8.2f} {row.flops / microseconds / 1e6:7.1f}"

    ratio = "-" if row.ratio is None else f"{row.ratio:.3f}"
    notes = [row.kernel or row.forced, *row.problems, *(f"peer {p}" for p in row.peer_problems)]
    return (
        f"  {row.name:<23} {row.shape:<27}{speed(row.microseconds)}{speed(row.peer_microseconds)}"
        f" {ratio:>6}  {'; '.join(filter(None, notes))}"
    )
