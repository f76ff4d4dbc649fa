"""Fits the cost model's constants to the files that benchmarks.sweep wrote. Needs no GPU.

Only the order of a shape's plans matters, and only among the fast ones. So the fit is a robust
least-squares one on log times, with each shape's common error mostly taken out, and with weight on
the plans that are, or are estimated to be, near the best.
"""

import argparse
import ctypes
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.formats import FORMATS

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

_CSRC = Path(__file__).parent.parent / "csrc"
_CONSTANTS = _CSRC / "planner" / "constants.cpp"
_ASSIGNMENT = re.compile(r"(  c\.(\w+)\.\w+ = )([\d.e+-]+);")
#: The share of a shape's common error that is forgiven. The rest keeps estimates in microseconds.
_FORGIVEN = 0.75
#: Errors in log time beyond this count linearly.
_OUTLIER = 0.03
#: Holds a constant that the data says little about near its present value.
_PRIOR = 0.004


def _compile(folder: Path) -> ctypes.CDLL:
    sources = [Path(__file__).with_name("estimate.cpp"), *sorted(_CSRC.glob("planner/*.cpp"))]
    library = folder / "estimate.so"
    flags = ["-std=c++17", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", f"-I{_CSRC}"]
    subprocess.run([os.environ.get("CXX", "c++"), *flags, *sources, "-o", library], check=True)
    return ctypes.CDLL(str(library))


class Samples:
    """Every measured plan of some sweeps, in the order of their shapes."""

    def __init__(self, library: ctypes.CDLL, paths: Sequence[Path]) -> None:
        self._library = library
        self.titles: list[str] = []
        rows = []
        for record in (json.loads(line) for path in paths for line in path.open()):
            number_format = FORMATS[record["dtype"]]
            dtypes = (
                number_format.dtype,
                number_format.options.get("out_dtype", number_format.dtype),
            )
            names = [str(dtype).removeprefix("torch.").encode() for dtype in dtypes]
            extents = [record[key] for key in ("batch", "m", "n", "k")]
            strides = [x for key in ("a_strides", "b_strides") for x in [0, *record[key]][-3:]]
            sizes = (ctypes.c_int64 * 10)(*extents, *strides)
            known = [
                (index, len(self.titles), plan["measured_us"], plan["name"])
                for plan in record["plans"]
                if plan["measured_us"] and not plan["problems"]
                if (index := library.add_sample(*names, sizes, plan["name"].encode())) >= 0
            ]
            if known:
                rows += known
                self.titles.append(
                    f"{'x'.join(map(str, extents))}:{record['layout']}:{record['dtype']}"
                )
        if not rows:
            raise ValueError("the sweeps hold no measured plan")
        self.indices, self.shapes, self.measured, self.names = map(
            np.array, zip(*rows, strict=True)
        )
        self.starts = np.flatnonzero(np.diff(self.shapes, prepend=-1))

    def estimate(self, constants: Floats, rows: Indices | slice = slice(None)) -> Floats:
        indices = np.ascontiguousarray(self.indices[rows], dtype=np.int64)
        times = np.empty(len(indices))
        self._library.estimate(constants.ctypes, indices.ctypes, len(indices), times.ctypes)
        return times

    def over_best(self, times: Floats) -> Floats:
        ratios: Floats = times / np.minimum.reduceat(times, self.starts)[self.shapes]
        return ratios

    def choices(self, constants: Floats) -> Indices:
        """For each shape, the row of the plan that these constants would choose."""
        return np.lexsort((self.estimate(constants), self.shapes))[self.starts]

    def loss(self, constants: Floats) -> float:
        return float(self.over_best(self.measured)[self.choices(constants)].mean() - 1)


def _improve(samples: Samples, constants: Floats, prior: Floats, groups: Sequence[str]) -> Floats:
    """One damped Gauss-Newton step, on the logarithms of the constants."""
    estimated = samples.estimate(constants)
    nearness = np.minimum(samples.over_best(samples.measured), samples.over_best(estimated))
    weights = nearness**-10 + 0.01
    totals = np.add.reduceat(weights, samples.starts)[samples.shapes]

    def centred(values: Floats) -> Floats:
        common: Floats = np.add.reduceat(values * weights, samples.starts)[samples.shapes] / totals
        return values - _FORGIVEN * common

    columns = []
    for index, group in enumerate(groups):
        own = np.char.startswith(samples.names, f"{group}_")
        rows = np.flatnonzero(own) if own.any() else slice(None)
        nudged, slope = constants.copy(), np.zeros(len(estimated))
        nudged[index] *= np.exp(0.01)
        slope[rows] = np.log(samples.estimate(nudged, rows) / estimated[rows]) / 0.01
        columns.append(centred(slope))
    jacobian = np.stack(columns, axis=1)
    errors = centred(np.log(estimated / samples.measured))
    scale = weights / np.sqrt(totals) / np.maximum(np.abs(errors) / _OUTLIER, 1)
    normal = jacobian.T @ (jacobian * scale[:, None]) + _PRIOR * np.eye(len(constants))
    gradient = jacobian.T @ (errors * scale) + _PRIOR * np.log(constants / prior)
    step: Floats = np.linalg.solve(normal + 0.002 * np.diag(np.diag(normal)), gradient)
    return constants * np.exp(-np.clip(step, -0.5, 0.5))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fit", description=__doc__)
    parser.add_argument("sweeps", nargs="+", type=Path, help=".jsonl files to fit to")
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--show", type=int, default=10, help="list this many of the worst choices")
    parser.add_argument("--write", action="store_true", help=f"update {_CONSTANTS.name}")
    arguments = parser.parse_args(argv)

    with tempfile.TemporaryDirectory() as folder:
        library = _compile(Path(folder))
    text = _CONSTANTS.read_text()
    assignments = _ASSIGNMENT.findall(text)
    prior = np.empty(library.constant_count())
    library.current_constants(prior.ctypes)
    if [float(value) for *_, value in assignments] != prior.tolist():
        parser.error(f"{_CONSTANTS} must set every constant, in the order of constants.h")

    try:
        samples = Samples(library, arguments.sweeps)
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"cannot read the sweeps: {error}")
    print(
        f"{len(samples.titles)} shapes, {len(samples.names)} plans; loss {samples.loss(prior):.2%}"
    )
    constants = prior
    for step in range(arguments.steps):
        constants = _improve(samples, constants, prior, [group for _, group, _ in assignments])
        print(f"step {step + 1}: the choice loses {samples.loss(constants):.2%} on these shapes")

    estimated, excess = samples.estimate(constants), samples.over_best(samples.measured)
    for row in sorted(samples.choices(constants), key=lambda row: -excess[row])[: arguments.show]:
        best = np.flatnonzero((samples.shapes == samples.shapes[row]) & (excess == 1))[0]
        pair = (
            f"{samples.names[i]} {samples.measured[i]:.2f} ({estimated[i]:.2f})"
            for i in (row, best)
        )
        print(f"{samples.titles[samples.shapes[row]]}: {' against '.join(pair)}")
    if arguments.write:
        values = iter(constants)
        _CONSTANTS.write_text(_ASSIGNMENT.sub(lambda found: f"{found[1]}{next(values):.4g};", text))


if __name__ == "__main__":
    main()
