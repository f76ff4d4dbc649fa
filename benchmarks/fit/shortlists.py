"""Divides the timed shapes into regions, and finds each region's shortlist of plans."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.fit.planner import Floats, Indices, Samples

_SHAPES_A_REGION = 12
#: A region learns from so many of the shapes nearest to its centre, which overlap its neighbours'.
_WITNESSES = 48
_LENGTH = 24
#: What a shape is taken to lose, in log time, if none of the listed plans was timed on it.
_UNTIMED = 0.4


@dataclasses.dataclass(frozen=True)
class Region:
    kind: int
    centre: Floats
    #: Each is a name and its waves.
    plans: list[tuple[str, float]]


def _squared_distances(points: Floats, centres: Floats) -> Floats:
    squares: Floats = ((points[:, None] - centres) ** 2).sum(-1)
    return squares


def _centres(points: Floats) -> Floats:
    """By k-means, starting from points that are far apart."""
    chosen = [0]
    gaps = np.full(len(points), np.inf)
    for _ in range(len(points) // _SHAPES_A_REGION - 1):
        gaps = np.minimum(gaps, _squared_distances(points, points[chosen[-1:]])[:, 0])
        chosen.append(int(gaps.argmax()))
    centres = points[chosen]
    for _ in range(10):
        nearest = _squared_distances(points, centres).argmin(1)
        centres = np.array([points[nearest == index].mean(0) for index in np.unique(nearest)])
    return centres


def _cover(excess: Floats, weights: Floats) -> list[int]:
    """Columns that between them give each row a fast plan, and then a second one."""
    best = np.full((len(excess), 1), _UNTIMED)
    second = best.copy()
    columns: list[int] = []
    while len(columns) < min(_LENGTH, excess.shape[1]):
        seconds = np.minimum(np.maximum(excess, best), second)
        losses = weights @ (np.minimum(excess, best) + 0.3 * seconds)
        losses[columns] = np.inf
        column = int(losses.argmin())
        best, second = np.minimum(excess[:, [column]], best), seconds[:, [column]]
        columns.append(column)
    return columns


def _regions_of(samples: Samples, shapes: Indices) -> Iterator[Region]:
    """For the shapes of one kind."""
    columns: dict[tuple[str, float], int] = collections.defaultdict(lambda: len(columns))
    rows, cols = np.array(
        [
            (row, columns[entry])
            for row in np.flatnonzero(np.isin(samples.shapes, shapes))
            for entry in samples.entries[row]
        ]
    ).T
    excess = np.full((len(shapes), len(columns)), np.inf)
    cells = np.searchsorted(shapes, samples.shapes[rows]), cols
    np.minimum.at(excess, cells, samples.excess[rows])

    points, entries = samples.places[shapes], list(columns)
    for centre in _centres(points):
        distances = _squared_distances(points, centre[None])[:, 0]
        near = np.argsort(distances, kind="stable")[:_WITNESSES]
        weights = np.exp(-distances[near] / (0.5 + np.median(distances[near])))
        timed = np.isfinite(excess[near]).any(0)
        listed = [entries[column] for column in _cover(excess[near], weights) if timed[column]]
        yield Region(samples.kinds[shapes[0]], centre, listed)


def fit(samples: Samples) -> list[Region]:
    kinds = [np.flatnonzero(samples.kinds == kind) for kind in np.unique(samples.kinds)]
    return [
        region
        for shapes in kinds
        if len(shapes) >= _SHAPES_A_REGION
        for region in _regions_of(samples, shapes)
    ]


def as_source(regions: Sequence[Region]) -> str:
    plans = sorted({plan for region in regions for plan in region.plans})
    index = {plan: place for place, plan in enumerate(plans)}
    lines = ["const std::initializer_list<ListedPlan> kPlans = {"]
    lines += [f'{{"{name}", {waves:g}}},' for name, waves in plans]
    lines += ["};", "const std::initializer_list<Region> kRegions = {"]
    for region in regions:
        centre = ", ".join(f"{value:.1f}F" for value in region.centre)
        entries = ",".join(str(index[plan]) for plan in region.plans)
        lines.append(f"{{{{{region.kind}, {{{centre}}}}}, {{{entries}}}}},")
    return "\n".join([*lines, "};\n"])
