"""Checks grouped products, then times them against torch._grouped_mm.

A shape is a layer of GROUPSxROWSxNxK, with weights of (GROUPS, N, K). It has three products:

  fwd  x @ weights.mT, with M cut
  dx   dy @ weights, with M cut
  dw   dy.T @ x, with K cut

The groups' sizes are drawn from a multinomial whose weights are uniform from 0.5 to 1.5. Calls take
turns on the experts, so that weights always come from memory. A ratio above 1 means that torch_gemm
is faster.
"""

import argparse
import dataclasses
import functools
import importlib
import itertools
import math
import random
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import torch_gemm
from benchmarks.accuracy import GroupedReference
from benchmarks.compare import MAX_CALLS, MIN_ROUNDS, TURN_US, record_turn
from benchmarks.contenders import Contender, NotSupportedError
from benchmarks.faults import COMPILE_SECONDS, Watchdog
from benchmarks.formats import FORMATS
from benchmarks.plans import add_plans_argument, matching_plans
from benchmarks.results import HEADER, Row, Run, add_output_arguments, format_row
from benchmarks.shapes import Shape
from benchmarks.timing import COLD_BYTES, Recording, Timer, add_timing_arguments, make_timer

#: A, B and the offsets.
Operands = tuple[Tensor, Tensor, Tensor]

_PASSES = ("fwd", "dx", "dw")
_DTYPES = ("bf16", "fp16", "fp32", "fp64")
_SUITES = {
    "training": (
        "128x65536x1536x2048",
        "128x65536x2048x768",
        "32x32768x5760x2880",
        "8x16384x28672x4096",
    ),
    "inference": ("128x4096x1536x2048:fwd", "128x128x1536x2048:fwd", "128x8x1536x2048:fwd"),
}


@dataclasses.dataclass(frozen=True)
class Product:
    suite: str
    groups: int
    rows: int
    n: int
    k: int
    which: str  # Of `_PASSES`.
    dtype: str

    @property
    def name(self) -> str:
        return f"{self.groups}x{self.rows}x{self.n}x{self.k}:{self.which}"

    @property
    def dense(self) -> Shape:
        """The product that one group with all the rows would be."""
        layout, *sizes = {
            "fwd": ("nt", self.rows, self.n, self.k),
            "dx": ("nn", self.rows, self.k, self.n),
            "dw": ("tn", self.n, self.k, self.rows),
        }[self.which]
        return Shape(self.suite, self.name, self.dtype, layout, 1, *sizes)

    def shrunk(self) -> "Product":
        groups, rows = min(self.groups, 4), min(self.rows, 40)
        return dataclasses.replace(self, groups=groups, rows=rows, n=24, k=16)


def _parse(text: str, suite: str = "custom") -> list[Product]:
    sizes, *words = text.split(":")
    if not re.fullmatch(r"[1-9]\d*(x[1-9]\d*){3}", sizes):
        raise ValueError(f"{text!r} is neither a suite ({', '.join(_SUITES)}) nor GROUPSxROWSxNxK")
    if unknown := [word for word in words if word not in _PASSES + _DTYPES]:
        raise ValueError(f"{unknown[0]!r} in {text!r} is none of {', '.join(_PASSES + _DTYPES)}")
    groups, rows, n, k = map(int, sizes.split("x"))
    dtype = next((word for word in words if word in _DTYPES), "bf16")
    passes = [word for word in words if word in _PASSES] or _PASSES
    return [Product(suite, groups, rows, n, k, which, dtype) for which in passes]


def select(word: str, shrink: bool) -> list[Product]:
    suite, _, pattern = word.partition("/")
    if suite not in _SUITES:
        return _parse(word)
    products = [product for text in _SUITES[suite] for product in _parse(text, suite)]
    products = [product for product in products if re.search(pattern, product.name)]
    if not products:
        raise ValueError(f"no row of {suite} has a name that matches {pattern!r}")
    return [product.shrunk() if shrink else product for product in products]


def make_operands(product: Product, device: torch.device) -> list[Operands]:
    """Sets that share no data, and of which the calls together read `COLD_BYTES`."""
    groups, rows, n, k = product.groups, product.rows, product.n, product.k
    dtype, generator = FORMATS[product.dtype].dtype, random.Random(0)
    normal = functools.partial(torch.randn, dtype=dtype, device=device)
    shares = [generator.uniform(0.5, 1.5) for _ in range(groups)]
    drawn = torch.tensor(generator.choices(range(groups), shares, k=rows)).bincount()
    sizes = drawn[drawn > 0]

    elements = rows * (n + k) if product.which == "dw" else len(sizes) * n * k
    count = min(MAX_CALLS, math.ceil(COLD_BYTES / (elements * dtype.itemsize)))
    sets: list[Operands] = []
    while len(sets) < count:
        # Where few experts have rows, one copy of the weights serves several sets.
        weights = normal(groups, n, k) if product.which != "dw" else None
        order = torch.tensor(generator.sample(range(groups), groups))
        for experts in order.split(len(sizes))[: groups // len(sizes)]:
            placed = torch.zeros(groups, dtype=torch.long).index_put_((experts,), sizes)
            offs = placed.cumsum(0).to(device, torch.int32)
            if weights is None:
                sets.append((normal(rows, n).T, normal(rows, k), offs))
            elif product.which == "dx":
                sets.append((normal(rows, n), weights, offs))
            else:
                sets.append((normal(rows, k), weights.mT, offs))
    return sets[:count]


def _pytorch(a: Tensor) -> Contender:
    # Without a kernel of its own it reads the offsets on the host, which a graph cannot hold.
    has_kernel = a.is_cuda and torch.cuda.get_device_capability()[0] in (9, 10)
    capturable = has_kernel and a.dtype == torch.bfloat16
    return Contender("torch._grouped_mm", torch._grouped_mm, capturable=capturable)


def import_deep_gemm() -> Any:
    try:
        return importlib.import_module("deep_gemm")
    except ImportError as error:
        raise NotSupportedError(f"DeepGEMM cannot be imported: {error}") from None


def padded_groups(offs: Tensor, deep_gemm: Any) -> tuple[Tensor, Tensor]:
    """In whole tiles: each row's group, or -1 for padding; and where the given rows go."""
    tile = int(deep_gemm.get_mk_alignment_for_contiguous_layout())
    labels = []
    for group, (start, end) in enumerate(itertools.pairwise([0, *offs.tolist()])):
        labels += [group] * (end - start) + [-1] * ((start - end) % tile)
    layout = offs.new_tensor(labels)
    return layout, (layout >= 0).nonzero()[:, 0]


def with_rows_at(matrix: Tensor, places: Tensor, count: int) -> Tensor:
    """Among zeros. They move as bytes, since PyTorch cannot place 8-bit floats."""
    rows = matrix.flatten().view(torch.uint8).view(len(matrix), -1)
    return rows.new_zeros(count, rows.shape[1]).index_copy_(0, places, rows).view(matrix.dtype)


def _deepgemm(sets: Sequence[Operands]) -> tuple[Contender, list[Operands], Tensor]:
    """It wants groups padded to whole tiles, which is not timed.

    Returns the padded sets too, and where the first one's rows went.
    """
    a, b, _ = sets[0]
    if b.dim() == 2 or a.dtype != torch.bfloat16:
        raise NotSupportedError("DeepGEMM takes bf16, and its dw is another job: it adds in fp32")
    deep_gemm = import_deep_gemm()

    def pad(a: Tensor, b: Tensor, offs: Tensor) -> tuple[Operands, Tensor]:
        layout, places = padded_groups(offs, deep_gemm)
        return (with_rows_at(a, places, len(layout)), b, layout), places

    def multiply(a: Tensor, b: Tensor, layout: Tensor) -> Tensor:
        result = a.new_empty(len(a), b.shape[2])
        if b.is_contiguous():
            deep_gemm.m_grouped_bf16_gemm_nn_contiguous(a, b, result, layout)
        else:
            deep_gemm.m_grouped_bf16_gemm_nt_contiguous(a, b.mT, result, layout)
        return result

    padded = [pad(*operands) for operands in sets]
    return Contender("DeepGEMM", multiply), [operands for operands, _ in padded], padded[0][1]


def _measure(
    product: Product, arguments: argparse.Namespace, timer: Timer, watchdog: Watchdog
) -> list[Row]:
    """The planner's choice against each peer, then each plan that is forced against PyTorch."""
    shape = product.dense
    first = Row(product.suite, product.name, str(shape), shape.flops)
    with watchdog.attempt(f"Preparing {product.name}", first.problems):
        sets = make_operands(product, timer.device)
        a, b, offs = sets[0]
        reference = GroupedReference(shape, a, b, offs)
        explanation = torch_gemm.explain(a, b, offs=offs)
    if first.problems:
        return [first]
    first.kernel = explanation.kernel
    rows = [first] + [
        Row(product.suite, product.name, f"  estimate {x.microseconds:.2f}", shape.flops, x.name)
        for x in matching_plans(explanation, arguments.plans)
    ]

    turn_us = min(TURN_US, arguments.seconds * 1e6 / (2 * MIN_ROUNDS))
    timed: list[tuple[Row, Recording]] = []
    for row in rows:
        with watchdog.attempt(f"{row.forced or row.kernel} on {product.name}", row.problems):
            ours = Contender("", functools.partial(torch_gemm.grouped_mm, kernel=row.forced))
            result = ours(*sets[0])
            if fault := reference.fault(result):
                row.problems.append(f"WRONG: {fault}")
            result.zero_()  # The next plan may be handed this memory, and must not pass on it.
            timed.append((row, record_turn(ours, sets, timer, turn_us)))

    peers: list[tuple[list[Row], str, Recording]] = []
    with watchdog.attempt(f"PyTorch on {product.name}", first.peer_problems):
        peer = _pytorch(a)
        peer(*sets[0])
        peers.append((rows, peer.name, record_turn(peer, sets, timer, turn_us)))
    second = Row(f"{product.suite}, DeepGEMM", product.name, "  against DeepGEMM", shape.flops)
    if arguments.deepgemm:
        with watchdog.attempt(f"DeepGEMM on {product.name}", second.peer_problems, COMPILE_SECONDS):
            peer, padded, places = _deepgemm(sets)
            if fault := reference.fault(peer(*padded[0])[places]):
                raise ValueError(f"its result is wrong: {fault}")
            for operands in padded[1:]:  # Another length may have a kernel of its own to compile.
                peer(*operands)
            peers.append(([second], peer.name, record_turn(peer, padded, timer, turn_us)))

    recordings = [recording for _, recording in timed] + [recording for _, _, recording in peers]
    with watchdog.attempt(
        f"Timing {product.name}", first.problems, 60 + arguments.seconds * len(rows)
    ):
        medians = timer.medians(recordings, MIN_ROUNDS, arguments.seconds)
        for (row, _), median in zip(timed, medians, strict=False):
            row.microseconds = median
        for (against, name, _), median in zip(peers, medians[len(timed) :], strict=True):
            for row in against:
                row.peer, row.peer_microseconds = name, median
    if arguments.deepgemm and not first.problems:
        second.microseconds, second.kernel = first.microseconds, first.kernel
        rows.insert(1, second)
    return rows


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks grouped",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "products",
        nargs="*",
        metavar="SHAPES",
        help=f"a suite ({' or '.join(_SUITES)}; default: both), some of its rows as SUITE/REGEX, "
        "or a shape of your own as GROUPSxROWSxNxK[:fwd][:dx][:dw][:DTYPE]",
    )
    add_plans_argument(parser)
    add(
        "--deepgemm",
        action="store_true",
        help="also time DeepGEMM (pip install sgl-deep-gemm) on fwd and dx, with its groups padded "
        "beforehand; it compiles a kernel for each shape",
    )
    add("--seconds", type=float, help="how long to time each product (default: 0.5 on a GPU)")
    add_timing_arguments(parser)
    add_output_arguments(parser, "grouped")
    return parser


def main(argv: Sequence[str]) -> int:
    parser = _parser()
    arguments = parser.parse_intermixed_args(argv)
    has_gpu = torch.cuda.is_available()
    try:
        products = [x for word in arguments.products or _SUITES for x in select(word, not has_gpu)]
    except (ValueError, re.error) as error:
        parser.error(str(error))
    if arguments.seconds is None:
        arguments.seconds = 0.5 if has_gpu else 0.002
    arguments.output.mkdir(parents=True, exist_ok=True)
    path = arguments.output / f"{arguments.name}.json"
    if not has_gpu:
        print("No CUDA GPU was found: these are CPU tensors, which go to PyTorch's own product.")

    torch.manual_seed(0)
    timer, watchdog = make_timer(arguments.separate), Watchdog()
    run = Run(timer.device_name, str(torch.__version__), False, arguments.separate)
    print(f"{run.title()}\n{HEADER}", flush=True)
    for product in products:
        rows = _measure(product, arguments, timer, watchdog)
        print("\n".join(map(format_row, rows)), flush=True)
        run.rows += rows
        run.save(path)
    print("\nSpeed over that of torch._grouped_mm, or of the peer that is named:")
    print(*run.summary(), f"Wrote {path}", sep="\n")
    return 1 if any(row.failed for row in run.rows) else 0
