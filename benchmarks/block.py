"""Checks scaled fp8 products, then times them on cold operands.

  dense    scaled_mm with block scales, against PyTorch's block-scaled product
  routed   torch._scaled_mm, with scales by tensor and by row, routed by force against the same
           unrouted; "fast" is use_fast_accum=True
  grouped  scaled_grouped_mm on the forward pass of the grouped training shapes, against our
           grouped_mm in bfloat16 and against torch._scaled_grouped_mm

Each side has its scales in the layout that it wants. A ratio above 1 means that ours is faster.
"""

import argparse
import dataclasses
import functools
import math
import re
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

import torch_gemm
from benchmarks import grouped
from benchmarks.compare import MAX_CALLS, MIN_ROUNDS, TURN_US, record_turn
from benchmarks.contenders import Contender, NotSupportedError
from benchmarks.faults import COMPILE_SECONDS, USUAL_SECONDS, Watchdog
from benchmarks.plans import add_plans_argument, matching_plans
from benchmarks.results import HEADER, Row, Run, add_output_arguments, format_row
from benchmarks.timing import COLD_BYTES, Recording, Timer, add_timing_arguments, make_timer

_CONTESTS = ("dense", "routed", "grouped")
_BLOCK = 128
_DENSE = (
    "4096x4096x4096",
    "8192x14336x4096",
    "4096x7168x2048",
    "4096x7168x16384",
    "64x7168x2048",
    "128x7168x16384",
)
_ROUTED = ("8192x14336x4096", "4096x4096x4096", "2048x2048x2048", "1024x1024x1024", "64x7168x2048")
_CHECKED_ROWS = 64
#: Of the results' mean size. It leaves room for fast accumulation, and none for a wrong scale.
_TOLERANCE = 0.05

#: A, B, their scales and, if there are groups, the offsets.
Operands = tuple[Tensor, ...]


@dataclasses.dataclass(frozen=True)
class _Side:
    product: Callable[..., Tensor]
    sets: Sequence[Operands]
    #: What the first set must give in these rows. Without it the side is not checked.
    reference: tuple[Tensor, Tensor] | None = None
    kernel: str | None = None
    is_routed: bool = False


@dataclasses.dataclass(frozen=True)
class _Contest:
    name: str
    shape: str
    flops: int
    #: Each is made when its turn comes, so that one which fails costs no other.
    sides: dict[str, Callable[[], _Side]]
    #: Ours and its peer, for each row.
    pairs: list[tuple[str, str]]


def _to_fp8(normal: Tensor) -> Tensor:
    """Spread over the format's range, as quantised values are: the bits set the power drawn."""
    return normal.mul(100).clamp_(-448, 448).to(torch.float8_e4m3fn)


def _scales(operand: Tensor, lines: int, depth: int) -> Tensor:
    """One for each block of so many lines and so much of K, which comes last."""
    *batch, count, k = operand.shape
    size = (*batch, math.ceil(count / lines), math.ceil(k / depth))
    return (torch.rand(size, device=operand.device) + 0.5) / 100


def _column_major(matrix: Tensor) -> Tensor:
    return matrix.mT.contiguous().mT


def _dequantized(operand: Tensor, scales: Tensor) -> Tensor:
    for dim in range(2):
        if scales.shape[dim] not in (1, operand.shape[dim]):
            scales = scales.repeat_interleave(_BLOCK, dim).narrow(dim, 0, operand.shape[dim])
    return operand.float() * scales


def _reference(
    a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, offs: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    rows = torch.linspace(0, len(a) - 1, _CHECKED_ROWS, device=a.device).long()
    x = _dequantized(a, scale_a)[rows]
    if offs is None:
        return rows, x @ _dequantized(b, scale_b)
    groups = torch.searchsorted(offs, rows, right=True)
    parts = [x[groups == g] @ _dequantized(b[g], scale_b[g]) for g in groups.unique().tolist()]
    return rows, torch.cat(parts)


def _is_right(result: Tensor, rows: Tensor, expected: Tensor) -> bool:
    bound = expected.abs() * 2**-7 + expected.square().mean().sqrt() * _TOLERANCE
    return bool(((result[rows] - expected).abs() <= bound).all())


def _cold_pairs(shape: str, device: torch.device) -> list[tuple[Tensor, Tensor]]:
    """Inputs (M, K) and weights (N, K), too many for the cache."""
    m, n, k = map(int, shape.split("x"))
    count = min(MAX_CALLS, math.ceil(COLD_BYTES / ((m + n) * k))) if device.type == "cuda" else 1
    normal = functools.partial(torch.randn, dtype=torch.bfloat16, device=device)
    return [(_to_fp8(normal(m, k)), _to_fp8(normal(n, k))) for _ in range(count)]


def _flops(shape: str) -> int:
    return 2 * math.prod(map(int, shape.split("x")))


def _ours(
    sets: Sequence[Operands], reference: tuple[Tensor, Tensor], pattern: re.Pattern[str] | None
) -> dict[str | None, Callable[[], _Side]]:
    """The planner's choice under None, and each plan that matches under its name."""
    a, b, scale_a, scale_b, *offs = sets[0]
    explanation = torch_gemm.explain(
        a, b, scale_a=scale_a, scale_b=scale_b, offs=offs[0] if offs else None
    )
    operator = torch_gemm.scaled_grouped_mm if offs else torch_gemm.scaled_mm
    labels: dict[str | None, str] = {None: explanation.kernel}
    for plan in matching_plans(explanation, pattern):
        labels[plan.name] = f"{plan.name}, estimated {plan.microseconds:.2f}"
    return {
        name: functools.partial(
            _Side, functools.partial(operator, kernel=name), sets, reference, label
        )
        for name, label in labels.items()
    }


def _pytorch(
    sets: Sequence[Operands],
    reference: tuple[Tensor, Tensor],
    *,
    fast: bool = False,
    is_routed: bool = False,
) -> _Side:
    if not sets[0][0].is_cuda:
        raise NotSupportedError("PyTorch has these products on CUDA only")
    operator = torch._scaled_grouped_mm if sets[0][1].dim() == 3 else torch._scaled_mm
    product = functools.partial(operator, out_dtype=torch.bfloat16, use_fast_accum=fast)
    if not is_routed:
        return _Side(product, sets, reference)
    torch_gemm.routing_report(reset=True)
    with torch_gemm.enabled():
        product(*sets[0])
    report = torch_gemm.routing_report()
    kernel = report.routed[0].kernel if report.routed else "left to PyTorch unless forced"
    return _Side(product, sets, reference, kernel, is_routed)


def _deepgemm(sets: Sequence[Operands], reference: tuple[Tensor, Tensor]) -> _Side:
    """Its groups are padded to whole tiles, which is not timed."""
    deep_gemm = grouped.import_deep_gemm()
    if sets[0][3].shape[-1] == sets[0][1].shape[-1]:
        raise NotSupportedError("with 1x128 on B, DeepGEMM does another job: it adds in fp32")

    def multiply(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, *layout: Tensor) -> Tensor:
        result = a.new_empty(len(a), b.shape[-1], dtype=torch.bfloat16)
        gemm = deep_gemm.m_grouped_fp8_gemm_nt_contiguous if layout else deep_gemm.fp8_gemm_nt
        gemm((a, scale_a), (b.mT, scale_b.mT), result, *layout, compiled_dims="nk")
        return result

    if sets[0][1].dim() == 2:
        return _Side(multiply, sets, reference)
    a, b, scale_a, scale_b, offs = sets[0]  # Each of these shapes fills the cache by itself.
    layout, places = grouped.padded_groups(offs, deep_gemm)
    a, scale_a = (grouped.with_rows_at(x, places, len(layout)) for x in (a, scale_a))
    rows, expected = reference
    padded = (a, b, _column_major(scale_a), scale_b, layout)
    return _Side(multiply, [padded], (places[rows], expected))


def _with_our_layout(sets: Sequence[Operands], arguments: argparse.Namespace) -> Sequence[Operands]:
    if not arguments.row_major:
        return sets
    return [(a, b, sa.contiguous(), sb.contiguous(), *offs) for a, b, sa, sb, *offs in sets]


def _in_blocks(x: Tensor, weight: Tensor, arguments: argparse.Namespace) -> Operands:
    """With the scales as cuBLAS and DeepGEMM want them."""
    scale_b = _scales(weight, 1 if arguments.lines else _BLOCK, _BLOCK).mT
    scale_a = _column_major(_scales(x, 1, _BLOCK))
    return x, weight.mT, scale_a, scale_b.contiguous() if arguments.lines else scale_b


def _dense(shape: str, arguments: argparse.Namespace, device: torch.device) -> _Contest:
    sets = [_in_blocks(x, weight, arguments) for x, weight in _cold_pairs(shape, device)]
    reference = _reference(*sets[0])
    ours = _ours(_with_our_layout(sets, arguments), reference, arguments.plans)
    sides = {name or "blocks": make for name, make in ours.items()}
    pairs = [(name, "PyTorch") for name in sides]
    sides["PyTorch"] = functools.partial(_pytorch, sets, reference)
    if arguments.deepgemm:
        sides["DeepGEMM"] = functools.partial(_deepgemm, sets, reference)
        pairs.insert(1, ("blocks", "DeepGEMM"))
    return _Contest("dense", shape, _flops(shape), sides, pairs)


def _routed(shape: str, arguments: argparse.Namespace, device: torch.device) -> _Contest:
    contest = _Contest("routed", shape, _flops(shape), {}, [])
    operands = _cold_pairs(shape, device)
    for name in ("tensor", "rows"):
        sets: list[Operands] = []
        for x, weight in operands:
            lines = 1 if name == "rows" else max(len(x), len(weight))
            scale_a, scale_b = (_scales(each, lines, x.shape[1]) for each in (x, weight))
            sets.append((x, weight.T, scale_a, scale_b.T))
        reference = _reference(*sets[0])
        for ours, fast in ((name, False), (f"fast {name}", True)):
            peer = f"aten {ours}"
            side = functools.partial(_pytorch, sets, reference, fast=fast)
            contest.sides.update({ours: functools.partial(side, is_routed=True), peer: side})
            contest.pairs.append((ours, peer))
    return contest


def _grouped(
    product: grouped.Product, arguments: argparse.Namespace, device: torch.device
) -> _Contest:
    in_bf16 = grouped.make_operands(product, device)[:1]
    ((x, weights, offs),) = in_bf16
    x, weights = _to_fp8(x), _to_fp8(weights.mT)
    by_block = [(*_in_blocks(x, weights, arguments), offs)]
    scale_a, scale_b = (_scales(each, 1, product.k) for each in (x, weights))
    by_row = [(x, weights.mT, scale_a[:, 0], scale_b[..., 0], offs)]
    of_blocks = _reference(*by_block[0])
    of_rows = _reference(x, weights.mT, scale_a, scale_b.mT, offs)

    sides: dict[str, Callable[[], _Side]] = {}
    for kind, ours in (
        ("blocks", _ours(_with_our_layout(by_block, arguments), of_blocks, arguments.plans)),
        ("rows", _ours(by_row, of_rows, arguments.plans)),
    ):
        sides |= {name or kind: make for name, make in ours.items()}
    pairs = [(name, "bf16") for name in sides] + [("rows", "PyTorch"), ("rows", "fast PyTorch")]
    sides["bf16"] = functools.partial(_Side, torch_gemm.grouped_mm, in_bf16)
    sides["PyTorch"] = functools.partial(_pytorch, by_row, of_rows)
    sides["fast PyTorch"] = functools.partial(_pytorch, by_row, of_rows, fast=True)
    if arguments.deepgemm:
        sides["DeepGEMM"] = functools.partial(_deepgemm, by_block, of_blocks)
        pairs.append(("blocks", "DeepGEMM"))
    return _Contest("grouped", product.name.removesuffix(":fwd"), product.dense.flops, sides, pairs)


def _measure(contest: _Contest, seconds: float, timer: Timer, watchdog: Watchdog) -> list[Row]:
    turn_us = min(TURN_US, seconds * 1e6 / (2 * MIN_ROUNDS))
    problems: dict[str, list[str]] = {name: [] for name in contest.sides}
    sides: dict[str, _Side] = {}  # A graph does not keep its operands alive.
    recordings: dict[str, Recording] = {}
    for name, make in contest.sides.items():
        limit = COMPILE_SECONDS if name == "DeepGEMM" else USUAL_SECONDS
        with watchdog.attempt(f"{name} on {contest.shape}", problems[name], limit):
            side = sides[name] = make()
            with torch_gemm.enabled(side.is_routed, force=True):
                result = side.product(*side.sets[0])
                if side.reference and not _is_right(result, *side.reference):
                    raise ValueError("WRONG")
                result.zero_()  # The next side may get this memory, and must not pass on it.
                contender = Contender(name, side.product)
                recordings[name] = record_turn(contender, side.sets, timer, turn_us)

    times: dict[str, float] = {}
    of_timing: list[str] = []
    with watchdog.attempt(f"Timing {contest.shape}", of_timing, 120 + seconds):
        medians = timer.medians(list(recordings.values()), MIN_ROUNDS, seconds)
        times = dict(zip(recordings, medians, strict=True))
    rows = []
    for ours, peer in contest.pairs:
        forced = ours if ours.partition("+")[0] in torch_gemm.kernels() else None
        label = f"{'plan' if forced else ours} / {peer.removesuffix(f' {ours}')}"
        row = Row(f"{contest.name}, {label}", label, contest.shape, contest.flops, forced)
        row.kernel = sides[ours].kernel if ours in sides else None
        row.microseconds, row.peer, row.peer_microseconds = times.get(ours), peer, times.get(peer)
        row.problems, row.peer_problems = problems[ours] + of_timing, problems[peer]
        rows.append(row)
    return rows


def _contests(
    arguments: argparse.Namespace, device: torch.device
) -> Iterator[tuple[str, Callable[[], _Contest]]]:
    shrink = device.type == "cpu"
    for name in arguments.contests or _CONTESTS:
        if name == "grouped":
            for product in grouped.select("training/fwd", shrink):
                yield name, functools.partial(_grouped, product, arguments, device)
            continue
        make, usual = (_dense, _DENSE) if name == "dense" else (_routed, _ROUTED)
        for shape in arguments.sizes or (["24x144x272"] if shrink else usual):
            yield name, functools.partial(make, shape, arguments, device)


def _shape(text: str) -> str:
    if not re.fullmatch(r"[1-9]\d*(x[1-9]\d*){2}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not MxNxK")
    return text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks block",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("contests", nargs="*", metavar="CONTEST", help="(default: all)")
    add("--sizes", nargs="+", type=_shape, metavar="MxNxK", help="for dense and routed")
    add("--lines", action="store_true", help="give B blocks of 1x128, not 128x128")
    add("--row-major", action="store_true", help="give ours contiguous scales, not its peers'")
    add_plans_argument(parser)
    add(
        "--deepgemm",
        action="store_true",
        help="also time DeepGEMM (pip install sgl-deep-gemm); it compiles a kernel for each shape",
    )
    add("--seconds", type=float, help="how long to time each shape (default: 0.4 on a GPU)")
    add_timing_arguments(parser)
    add_output_arguments(parser, "block")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments = parser.parse_args(argv)
    if unknown := set(arguments.contests) - set(_CONTESTS):
        parser.error(f"{min(unknown)!r} is none of {', '.join(_CONTESTS)}")
    has_gpu = torch.cuda.is_available()
    if not has_gpu:
        print("No CUDA GPU was found: these are CPU tensors, which no kernel of ours multiplies.")
    seconds = arguments.seconds if arguments.seconds is not None else 0.4 if has_gpu else 0.002
    arguments.output.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    timer, watchdog = make_timer(arguments.separate), Watchdog()
    run = Run(timer.device_name, str(torch.__version__), False, arguments.separate)
    print(f"{run.title()}\n{HEADER}", flush=True)
    for name, make in _contests(arguments, timer.device):
        rows = [Row(name, name, "", 0)]
        with watchdog.attempt(f"Preparing {name}", rows[0].problems):
            contest = make()
        if not rows[0].problems:
            rows = _measure(contest, seconds, timer, watchdog)
        print("\n".join(map(format_row, rows)), flush=True)
        run.rows += rows
        run.save(arguments.output / f"{arguments.name}.json")
    print("\nOur speed over the peer's:", *run.summary(), sep="\n")
    return 1 if any(row.failed for row in run.rows) else 0
