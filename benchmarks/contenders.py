"""The products that are timed against each other: ours, and the best that a user has without us."""

import contextlib
import dataclasses
import functools
import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

import torch_gemm
from benchmarks.formats import FORMATS
from benchmarks.operands import Pair
from benchmarks.shapes import Shape
from benchmarks.timing import Recording, Timer


class NotSupportedError(Exception):
    """A contender has no way to compute a shape."""


@dataclasses.dataclass(frozen=True)
class Contender:
    name: str
    product: Callable[..., Any]
    #: Turns a tensor into what `product` takes, outside the timed region.
    convert: Callable[[torch.Tensor], Any] = lambda tensor: tensor
    capturable: bool = True

    def __call__(self, *operands: torch.Tensor) -> Any:
        return self.product(*map(self.convert, operands))

    def record(self, timer: Timer, sets: Sequence[Sequence[torch.Tensor]], calls: int) -> Recording:
        """`calls` products that go round the operand sets."""
        bound = [functools.partial(self.product, *map(self.convert, each)) for each in sets[:calls]]
        rotation = [bound[index % len(bound)] for index in range(calls)]
        return timer.record(rotation, capturable=self.capturable)


def require_operator(shape: Shape) -> None:
    if FORMATS[shape.dtype].is_scaled and shape.batch > 1:
        raise NotSupportedError("scaled_mm takes no batch")


def _with_scales(operator: Callable[..., Any], **options: Any) -> Callable[[Any, Any], Any]:
    def product(a: torch.Tensor, b: torch.Tensor) -> Any:
        return operator(a, b, _unit_scale(a.device), _unit_scale(a.device), **options)

    return product


@functools.cache
def _unit_scale(device: torch.device) -> torch.Tensor:
    return torch.ones((), device=device)


def explain(shape: Shape, pair: Pair, kernel: str | None = None) -> torch_gemm.Explanation:
    options = dict(FORMATS[shape.dtype].options)
    if FORMATS[shape.dtype].is_scaled:
        options["scale_a"] = options["scale_b"] = _unit_scale(pair[0].device)
    try:
        return torch_gemm.explain(*pair, kernel=kernel, **options)
    except ValueError as refusal:
        raise NotSupportedError(str(refusal)) from None


def ours(shape: Shape, kernel: str | None) -> Contender:
    options = {"kernel": kernel, **FORMATS[shape.dtype].options}
    if FORMATS[shape.dtype].is_scaled:
        product = _with_scales(torch.ops.mygemm.scaled_mm.default, **options)
    else:
        operator = torch.ops.mygemm.bmm if shape.batch > 1 else torch.ops.mygemm.mm
        product = functools.partial(operator.default, **options)
    return Contender(kernel or "torch_gemm", product)


def peer(shape: Shape, device: torch.device, compiled: bool = False) -> Contender:
    if shape.dtype == "int8":
        if shape.batch > 1:
            raise NotSupportedError("torch._int_mm takes no batch")
        eager = Contender("torch._int_mm", torch._int_mm)
    elif FORMATS[shape.dtype].is_scaled:
        options = {"use_fast_accum": False, **FORMATS[shape.dtype].options}
        eager = Contender("torch._scaled_mm", _with_scales(torch._scaled_mm, **options))
    elif FORMATS[shape.dtype].is_integer and device.type == "cuda":
        return _cupy()
    else:
        eager = Contender("torch.matmul", torch.matmul)
    if not compiled:
        return eager
    # Without a reset, Dynamo falls back to eager after a few shapes. This mode is max-autotune less
    # its own CUDA graphs, which cannot nest in the timer's.
    torch.compiler.reset()
    operator = eager.product
    product = torch.compile(
        lambda a, b: operator(a, b),
        mode="max-autotune-no-cudagraphs",
        dynamic=False,
        fullgraph=True,
    )
    return Contender("torch.compile", product)


def compile_quickly(function: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    """torch.compile in its default mode, for a function of a few kernels."""
    # Starting a pool of compilers takes longer than compiling those. And nothing that a CPU could
    # measure is worth Inductor's time.
    on_gpu = device.type == "cuda"
    how: Any = {"options": {"compile_threads": 1}} if on_gpu else {"backend": "eager"}
    return torch.compile(function, dynamic=False, fullgraph=True, **how)


def _cupy() -> Contender:
    try:
        cupy = importlib.import_module("cupy")
    except ImportError:
        raise NotSupportedError("PyTorch has no such product on CUDA, and CuPy is absent") from None
    return Contender("cupy.matmul", cupy.matmul, convert=cupy.from_dlpack, capturable=False)


@contextlib.contextmanager
def peer_precision(shape: Shape) -> Iterator[None]:
    """Lets PyTorch use TF32 for the shapes that ask for it, and for no others."""
    previous = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = shape.dtype == "tf32"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = previous
