"""The C++ planner, compiled on the spot, and the timed plans as it sees them."""

import ctypes
import itertools
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.fit.timings import Case, Timings
from benchmarks.formats import FORMATS

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

CSRC = Path(__file__).parents[2] / "csrc"
DATA = CSRC / "planner" / "data" / "h100"
_PRECISIONS = ("fp32", "ieee", "fp16x3", "tf32")
_COORDINATES = 7


def _compile(folder: Path) -> ctypes.CDLL:
    sources = [Path(__file__).with_suffix(".cpp"), *sorted((CSRC / "planner").rglob("*.cpp"))]
    compiler = [os.environ.get("CXX", "c++"), "-std=c++17", "-O1", "-fPIC", "-fvisibility=hidden"]
    objects = [folder / f"{index}.o" for index in range(len(sources))]

    def compile_one(source: Path, output: Path) -> None:
        command = [*compiler, f"-I{folder}", f"-I{CSRC}", "-c", str(source), "-o", str(output)]
        subprocess.run(command, check=True)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(compile_one, sources, objects))
    subprocess.run([*compiler, "-shared", *objects, "-o", folder / "planner.so"], check=True)
    return ctypes.CDLL(str(folder / "planner.so"))


class Planner:
    def __init__(self, data: Mapping[str, str]) -> None:
        """`data` has texts to take the place of some files in DATA."""
        with tempfile.TemporaryDirectory() as folder:
            data_folder = Path(folder) / DATA.relative_to(CSRC)
            data_folder.mkdir(parents=True)
            for name, text in data.items():
                (data_folder / name).write_text(text)
            self.library = _compile(Path(folder))
        self.library.chosen_plan.restype = ctypes.c_char_p
        self.library.card_name.restype = ctypes.c_char_p
        names = itertools.takewhile(bool, map(self.library.card_name, itertools.count()))
        #: The GPUs that it has a description of.
        self.cards: list[str] = [name.decode() for name in names]

    def set_product(self, case: Case) -> None:
        shape = case.shape
        dtype, options = FORMATS[shape.dtype].dtype, FORMATS[shape.dtype].options
        names = (
            str(each).removeprefix("torch.") for each in (dtype, options.get("out_dtype", dtype))
        )
        self.library.set_product(
            self.cards.index(case.card),
            *map(str.encode, names),
            _PRECISIONS.index(options.get("precision", "fp32")),
            shape.layout.encode(),
            (ctypes.c_int64 * 4)(shape.batch, shape.m, shape.n, shape.k),
        )

    def known(self, case: Case, plans: Mapping[str, float]) -> dict[str, float]:
        """Those of `plans` that this planner has for the case."""
        self.set_product(case)
        return {name: us for name, us in plans.items() if self.library.has_plan(name.encode())}

    def choose(self, case: Case) -> str:
        self.set_product(case)
        return str(self.library.chosen_plan().decode())

    def constants(self, *, fitted: bool) -> Floats:
        values = np.empty(self.library.constant_count())
        self.library.read_constants(fitted, values.ctypes)
        return values


def constant_names() -> list[str]:
    """In the order of memory, as `group.member`."""
    header = (CSRC / "planner" / "cost" / "constants.h").read_text()
    bodies = dict(re.findall(r"^struct (\w+) \{(.*?)^\};", header, re.DOTALL | re.MULTILINE))
    return [
        f"{group}.{member}"
        for struct, group in re.findall(r"(\w+) (\w+);", bodies["Constants"])
        for member in re.findall(r"^  double (\w+) =", bodies[struct], re.MULTILINE)
    ]


class Samples:
    """A row for every timed plan that the planner still has, in the order of the shapes."""

    def __init__(self, planner: Planner, timings: Timings) -> None:
        self._library = planner.library
        rows: list[tuple[int, int, float, str]] = []
        kinds: list[int] = []
        places = []
        #: For each row, the entries of a shortlist that would name its plan.
        self.entries: list[list[tuple[str, float]]] = []
        for case, plans in timings.items():
            planner.set_product(case)
            first = len(rows)
            for name, us in sorted(plans.items()):
                waves = np.zeros(16)
                if (index := self._library.add_sample(name.encode(), waves.ctypes)) >= 0:
                    rows.append((index, len(kinds), np.log(us), name))
                    stem = re.sub(r"\+split\d+$", "+split2", re.sub(r"\+multicast_.", "", name))
                    counts = waves[waves > 0].tolist() if "+split" in name else [0.0]
                    self.entries.append([(stem, count) for count in counts])
            if len(rows) > first:
                places.append(np.empty(_COORDINATES, dtype=np.float32))
                kinds.append(self._library.place(places[-1].ctypes))
        self._indices, self.shapes, self.log_times, self.names = map(
            np.array, zip(*rows, strict=True)
        )
        self.kinds, self.places = np.array(kinds), np.array(places, dtype=np.float64)
        self._starts = np.flatnonzero(np.diff(self.shapes, prepend=-1))
        #: How far each plan is behind its shape's best, in log time.
        self.excess = (
            self.log_times - np.minimum.reduceat(self.log_times, self._starts)[self.shapes]
        )
        #: Slow plans matter little. Each shape's weights add up to 1.
        self.weights = np.exp(-4 * self.excess) + 0.02
        self.weights /= np.add.reduceat(self.weights, self._starts)[self.shapes]

    def log_estimates(self, constants: Floats, rows: Indices | slice = slice(None)) -> Floats:
        indices = np.ascontiguousarray(self._indices[rows], dtype=np.int64)
        times = np.empty(len(indices))
        self._library.estimate(constants.ctypes, indices.ctypes, len(indices), times.ctypes)
        return np.log(times)

    def features(self, log_estimates: Floats) -> Floats:
        """For each row, what the correction is told of its plan."""
        indices = np.ascontiguousarray(self._indices, dtype=np.int64)
        values = np.empty((len(indices), self._library.feature_count()))
        estimates = np.exp(log_estimates)
        self._library.describe(estimates.ctypes, indices.ctypes, len(indices), values.ctypes)
        return values

    def shape_means(self, values: Floats) -> Floats:
        """For each row, the weighted mean over its shape's rows."""
        means: Floats = np.add.reduceat(values * self.weights, self._starts, axis=-1)[
            ..., self.shapes
        ]
        return means
