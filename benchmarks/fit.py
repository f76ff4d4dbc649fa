"""Fits the cost model's constants to the files that benchmarks.sweep wrote. Needs no GPU.

It minimises what the planner's choice loses, made smooth by letting plans of nearly equal estimates
share the choice. A second term keeps the estimates of the fast plans near their measured times.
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
_ASSIGNMENT = re.compile(r"(  c\.(\w+\.\w+) = )([\d.e+-]+);")
#: Plans whose estimates differ by about this much share the choice, at the first step and the last.
#: Starting wide lets a good plan that is estimated far too slow pull on the constants.
_TEMPERATURES = (0.06, 0.012)
#: The weight of errors in log time, which count linearly beyond _OUTLIER.
_ACCURACY = 0.15
_OUTLIER = 0.1
#: Holds a constant that the data says little about near its present value.
_PRIOR = 1e-4
_DESCENTS = 60
_POLISH_TEMPERATURE = 0.003
_POLISH_STEPS = (0, -0.02, 0.02, -0.08, 0.08, -0.25, 0.25)
#: No unit beats its rated speed by much. Free to say otherwise, the fit would do so to offset other
#: terms, and the constants would mislead on a GPU whose rates stand in other proportions.
_AT_LEAST = {
    "multiply": 0.95,
    # Below this, Tensor Core time passes to the loads, and an H20 would split float32.
    "formats.multiply": 1.237,
    "read_slowdown": 1.0,
    "write_slowdown": 1.0,
    "unaligned_write_slowdown": 1.0,
    # A sweep with --back-to-back hides most of this. Behind one of PyTorch's kernels, as in a
    # model, multicast made 1024^3 and 1536^3 about 1.4 us slower.
    "late_multicast_us": 0.9,
}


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
        #: How far each plan is behind its shape's best, in log time, and a weight for the near.
        self.excess = np.log(self.over_best(self.measured))
        self.nearness = self.shares(np.exp(-5 * self.excess))

    def estimate(self, constants: Floats, rows: Indices | slice = slice(None)) -> Floats:
        indices = np.ascontiguousarray(self.indices[rows], dtype=np.int64)
        times = np.empty(len(indices))
        self._library.estimate(constants.ctypes, indices.ctypes, len(indices), times.ctypes)
        return times

    def over_best(self, times: Floats) -> Floats:
        ratios: Floats = times / np.minimum.reduceat(times, self.starts)[self.shapes]
        return ratios

    def totals(self, values: Floats) -> Floats:
        """For each plan, the sum over its shape's plans."""
        sums: Floats = np.add.reduceat(values, self.starts)[self.shapes]
        return sums

    def shares(self, weights: Floats) -> Floats:
        return weights / self.totals(weights)

    def choices(self, constants: Floats) -> Indices:
        """For each shape, the row of the plan that these constants would choose."""
        return np.lexsort((self.estimate(constants), self.shapes))[self.starts]

    def loss(self, constants: Floats) -> float:
        return float(self.over_best(self.measured)[self.choices(constants)].mean() - 1)


def _floors(names: Sequence[str]) -> Floats:
    return np.array(
        [_AT_LEAST.get(name, _AT_LEAST.get(name.partition(".")[2], 1e-9)) for name in names]
    )


def _slopes(samples: Samples, constants: Floats, names: Sequence[str]) -> Floats:
    """How each plan's log time changes with the logarithm of each constant.

    A constant whose name is empty has no slope, and so keeps its value.
    """
    estimated = samples.estimate(constants)
    slopes = np.zeros((len(constants), len(estimated)))
    for index, group in enumerate(name.partition(".")[0] for name in names):
        if not group:
            continue
        # A group named after a family or a form bears on its plans alone.
        own = np.char.startswith(
            samples.names, (f"gemv_{group}" if group in ("dot", "axpy") else group) + "_"
        )
        rows = np.flatnonzero(own) if own.any() else slice(None)
        nudged = constants.copy()
        nudged[index] *= np.exp(0.01)
        slopes[index, rows] = np.log(samples.estimate(nudged, rows) / estimated[rows]) / 0.01
    return slopes


def _improve(
    samples: Samples, constants: Floats, prior: Floats, names: Sequence[str], progress: float
) -> Floats:
    """Descends on a linear model of the log times, less far as `progress` goes from 0 to 1."""
    reach = 0.3 * (1 - progress)
    temperature = _TEMPERATURES[0] ** (1 - progress) * _TEMPERATURES[1] ** progress
    slopes = _slopes(samples, constants, names)
    lowest = np.maximum(np.log(_floors(names) / constants), -reach)
    start, measured = np.log(samples.estimate(constants)), np.log(samples.measured)
    excess, nearness = samples.excess, samples.nearness

    step, momentum, variance = (np.zeros(len(constants)) for _ in range(3))
    for count in range(1, _DESCENTS + 1):
        times = start + step @ slopes
        chances = samples.shares(samples.over_best(np.exp(times)) ** (-1 / temperature))
        by_loss = -chances * (excess - samples.totals(chances * excess)) / temperature
        by_error = (nearness + chances) * np.tanh((times - measured) / _OUTLIER)
        gradient = slopes @ (by_loss + _ACCURACY * by_error) / len(samples.titles)
        gradient += _PRIOR * (np.log(constants / prior) + step)
        # Adam, since the constants' effects differ by orders of magnitude.
        momentum += 0.1 * (gradient - momentum)
        variance += (gradient**2 - variance) / count
        step = np.clip(step - reach / 20 * momentum / np.sqrt(variance + 1e-12), lowest, reach)
    return constants * np.exp(step)


def _polish(samples: Samples, constants: Floats, names: Sequence[str]) -> Floats:
    """Moves one constant at a time, which can overturn a wrong choice that has no slope."""
    slopes = _slopes(samples, constants, names)
    times, measured = np.log(samples.estimate(constants)), np.log(samples.measured)
    excess, nearness = samples.excess, samples.nearness

    def total(times: Floats) -> float:
        behind = times - np.minimum.reduceat(times, samples.starts)[samples.shapes]
        chances = samples.shares(np.exp(-behind / _POLISH_TEMPERATURE))
        return float(chances @ excess + _ACCURACY * nearness @ np.abs(times - measured))

    polished = constants.copy()
    for index, floor in enumerate(_floors(names)):
        steps = [
            step for step in _POLISH_STEPS if step >= 0 or constants[index] * np.exp(step) >= floor
        ]
        totals = [total(times + step * slopes[index]) + abs(step) * 0.2 for step in steps]
        step = steps[int(np.argmin(totals))]
        times += step * slopes[index]
        polished[index] *= np.exp(step)
    return polished


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fit", description=__doc__)
    parser.add_argument("sweeps", nargs="+", type=Path, help=".jsonl files to fit to")
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument(
        "--only", default="", metavar="REGEX", help="move only constants with such a name"
    )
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
    names = [name if re.match(arguments.only, name) else "" for _, name, _ in assignments]
    for step in range(arguments.steps):
        constants = _improve(samples, constants, prior, names, step / arguments.steps)
        if step >= arguments.steps - 2:
            constants = _polish(samples, constants, names)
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
