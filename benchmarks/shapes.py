"""The products that are measured: named suites, a user's own, and random ones."""

import argparse
import csv
import dataclasses
import math
import random
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.formats import FORMATS

LAYOUTS = ("nn", "nt", "tn", "tt")


@dataclasses.dataclass(frozen=True)
class Shape:
    """`batch` products (m x k) @ (k x n).

    `layout` has a letter for each operand: n is row-major, t the transposed view of a row-major
    tensor. `dtype` is a key of `FORMATS`.
    """

    suite: str
    name: str
    dtype: str
    layout: str
    batch: int
    m: int
    n: int
    k: int

    @property
    def flops(self) -> int:
        per_term = 8 if FORMATS[self.dtype].dtype.is_complex else 2
        return per_term * self.batch * self.m * self.n * self.k

    @property
    def input_bytes(self) -> int:
        return self.batch * (self.m + self.n) * self.k * FORMATS[self.dtype].dtype.itemsize

    def __str__(self) -> str:
        """The form that `parse_shape` reads."""
        batch = f"{self.batch}x" if self.batch > 1 else ""
        return f"{batch}{self.m}x{self.n}x{self.k}:{self.layout}:{self.dtype}"

    def shrunk(self) -> "Shape":
        """A relative that a CPU multiplies in an instant."""
        m, n, k = (min(extent, 64 + extent % 8) for extent in (self.m, self.n, self.k))
        name = f"{self.name} (shrunk)"
        return dataclasses.replace(self, name=name, batch=min(self.batch, 4), m=m, n=n, k=k)


def load_suites() -> dict[str, list[Shape]]:
    suites: dict[str, list[Shape]] = {}
    with Path(__file__).with_name("shapes.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            batch, m, n, k = (int(row[column]) for column in ("batch", "m", "n", "k"))
            shape = Shape(row["suite"], row["name"], row["dtype"], row["layout"], batch, m, n, k)
            suites.setdefault(shape.suite, []).append(shape)
    return suites


def parse_shape(text: str) -> Shape:
    """Reads [BATCHx]MxNxK[:LAYOUT][:DTYPE]."""
    sizes, *words = text.split(":")
    if not re.fullmatch(r"[1-9]\d*(x[1-9]\d*){2,3}", sizes):
        raise ValueError(f"{text!r} does not start with MxNxK or BATCHxMxNxK, all positive")
    layout, dtype = "nn", "bf16"
    for word in words:
        if word in LAYOUTS:
            layout = word
        elif word in FORMATS:
            dtype = word
        else:
            raise ValueError(f"{word!r} in {text!r} is none of {', '.join([*LAYOUTS, *FORMATS])}")
    batch, m, n, k = [1, *map(int, sizes.split("x"))][-4:]
    return Shape("custom", f"{sizes}-{layout}", dtype, layout, batch, m, n, k)


def add_selection_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "shapes",
        nargs="*",
        metavar="SHAPES",
        help=f"a suite ({', '.join(load_suites())}, or all), some of its rows as SUITE/REGEX, or "
        "a shape of your own as [BATCHx]MxNxK[:LAYOUT][:DTYPE], such as 16x4096x4096:nt:fp16",
    )
    parser.add_argument("--dtype", choices=FORMATS, help="use this dtype for every shape")


def select_shapes(words: Sequence[str], dtype: str | None, shrink: bool) -> list[Shape]:
    """The shapes that `words` name, in order. `shrink` applies to the suites' rows alone."""
    suites = load_suites()
    suites["all"] = [shape for shapes in suites.values() for shape in shapes]
    selected = []
    for word in words:
        suite, _, pattern = word.partition("/")
        if word[:1].isdigit():
            selected.append(parse_shape(word))
            continue
        if suite not in suites:
            raise ValueError(f"{suite!r} is not a suite; there are {', '.join(suites)}")
        rows = [shape for shape in suites[suite] if re.search(pattern, shape.name)]
        if not rows:
            raise ValueError(f"no row of {suite} has a name that matches {pattern!r}")
        selected += [shape.shrunk() if shrink else shape for shape in rows]
    return [dataclasses.replace(shape, dtype=dtype or shape.dtype) for shape in selected]


def _log_uniform(generator: random.Random, low: int, high: int) -> int:
    return round(math.exp(generator.uniform(math.log(low), math.log(high))))


@dataclasses.dataclass(frozen=True)
class Population:
    """Random shapes of one sort. Sizes are log-uniform between their bounds."""

    m: tuple[int, int]
    n_and_k: tuple[int, int]
    multiply_adds: tuple[float, float]
    #: Each size is rounded to one of these, drawn anew.
    multiples: tuple[int, ...] = (1, 8, 16, 64, 128)
    batched: float = 0.0  # The share of the shapes.
    batch: tuple[int, int] = (2, 512)

    def shapes(self, seed: int, dtype: str | None) -> Iterator[Shape]:
        """An endless, repeatable stream."""
        generator = random.Random(seed)

        def extent(bounds: tuple[int, int]) -> int:
            size = _log_uniform(generator, *bounds)
            multiple = generator.choice(self.multiples)
            while multiple > size:
                multiple //= 2
            return round(size / multiple) * multiple

        index = 0
        while True:
            m, n, k = extent(self.m), extent(self.n_and_k), extent(self.n_and_k)
            batch = _log_uniform(generator, *self.batch) if generator.random() < self.batched else 1
            name = dtype or generator.choice(("bf16", "bf16", "fp16"))
            layout = generator.choice(("nt", "nn", "tn"))
            if FORMATS[name].is_scaled:  # As PyTorch's own scaled product wants them.
                layout, batch, n, k = "nt", 1, n + -n % 16, k + -k % 16
            least, most = self.multiply_adds
            if least <= batch * m * n * k <= most and batch * (m * k + k * n + m * n) <= 2**29:
                yield Shape("random", f"{seed}-{index}", name, layout, batch, m, n, k)
                index += 1


POPULATIONS = {
    "typical": Population((8, 32768), (16, 16384), (2e6, 6e10), batched=0.2),
    "decode": Population((1, 256), (256, 65536), (1e6, 2e10), (64, 128, 256)),
    "medium": Population((256, 16384), (256, 16384), (1e8, 6e10), (64, 128, 256)),
    "large": Population((700, 65536), (700, 65536), (3e10, 6e11), (1, 128, 256, 256, 512, 1024)),
    "batched": Population((16, 1024), (16, 1024), (1e7, 3e10), (1, 1, 8, 64), 1.0, (8, 4096)),
    "tiny": Population((1, 96), (1, 96), (1e5, 1e10), (1, 4, 8), 1.0, (1000, 1000000)),
}


def random_shapes(
    seed: int, dtype: str | None, sizes: tuple[int, int], max_flops: float, unrounded: bool = False
) -> Iterator[Shape]:
    """An endless, repeatable stream of shapes, with extents log-uniform between `sizes`.

    As in models, most extents are rounded to a multiple and some shapes are batches, unless
    `unrounded` is set.
    """
    generator = random.Random(seed)

    def extent(multiple: int) -> int:
        # An extent under the multiple stays: rounding it up would leave out the decode regime.
        size = _log_uniform(generator, *sizes)
        return size if size < multiple else size // multiple * multiple

    index = 0
    while True:
        multiple = 1 if unrounded else generator.choices((64, 8, 1), weights=(4, 3, 3))[0]
        # M counts tokens, so it is often odd even where the weights are aligned.
        m, n, k = extent(generator.choice((multiple, 1))), extent(multiple), extent(multiple)
        batch = (
            _log_uniform(generator, 2, 4096) if generator.random() < 0.2 and not unrounded else 1
        )
        name = dtype or generator.choice(("bf16", "bf16", "fp16"))
        shape = Shape("random", f"{seed}-{index}", name, generator.choice(LAYOUTS), batch, m, n, k)
        if shape.flops <= max_flops and batch * (m * k + k * n + m * n) <= 2**29:
            index += 1
            yield shape
