"""Fits the cost model's constants, by robust least squares on the logarithms of the times."""

import re
from collections.abc import Sequence

import numpy as np

from benchmarks.fit.planner import Floats, Indices, Samples

#: A choice depends only on the differences between one shape's plans, so this much of the error
#: that they share is forgiven.
_FORGIVEN = 0.7
#: Errors beyond this count less and less.
_OUTLIER = 0.08
#: Holds a constant that the data says little about near its first guess, and so keeps its meaning.
_PRIOR = 0.02
_NUDGE = 0.01
#: No unit beats its rated speed. Free to say otherwise, the fit would do so to offset other terms,
#: and the constants would mislead on a GPU whose rates stand in other proportions.
#: That includes the load unit, which takes a cycle for each cache line.
_AT_LEAST_ONE = re.compile(r"\w+\.(load|(multiply|read|write)_slowdown)|wgmma\.\w+_slowdown")


def fit(samples: Samples, start: Floats, names: Sequence[str], only: str, steps: int) -> Floats:
    """Moves the constants whose names match `only` from `start`."""
    free = [index for index, name in enumerate(names) if re.match(only, name)]
    lowest = np.array([0 if _AT_LEAST_ONE.fullmatch(names[i]) else -np.inf for i in free])
    is_wgmma = np.char.startswith(samples.names, "wgmma")

    def rows_that_follow(name: str) -> Indices | slice:
        if name.startswith(("memory.", "steps.")):
            return slice(None)
        return np.flatnonzero(is_wgmma == name.startswith("wgmma."))

    def relative(values: Floats) -> Floats:
        return values - _FORGIVEN * samples.shape_means(values)

    constants = start.copy()
    for step in range(steps):
        estimates = samples.log_estimates(constants)
        slopes = np.zeros((len(free), len(estimates)))
        for slope, index in zip(slopes, free, strict=True):
            rows, nudged = rows_that_follow(names[index]), constants.copy()
            nudged[index] *= np.exp(_NUDGE)
            slope[rows] = (samples.log_estimates(nudged, rows) - estimates[rows]) / _NUDGE
        slopes, errors = relative(slopes), relative(estimates - samples.log_times)
        weighted = slopes * samples.weights / np.hypot(1, errors / _OUTLIER)
        logs = np.log(constants[free])
        gradient = weighted @ errors + _PRIOR * (logs - np.log(start[free]))
        curvature = weighted @ slopes.T + 4 * _PRIOR * np.eye(len(free))
        moving = (logs > lowest + 1e-9) | (gradient < 0)
        move = np.linalg.solve(curvature[np.ix_(moving, moving)], -gradient[moving])
        reach = 0.7 * (1 - step / steps) ** 2
        logs[moving] += move * min(1, 3 * reach / np.abs(move).max()) if move.any() else 0
        constants[free] = np.exp(np.maximum(logs, lowest))
    return np.array([float(f"{value:.4g}") for value in constants])


def as_source(constants: Floats, names: Sequence[str]) -> str:
    return "".join(
        f"c.{name} = {value:.4g};\n" for name, value in zip(names, constants, strict=True)
    )
