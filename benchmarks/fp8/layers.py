"""The quantising passes against a copy, and whole layers against our own in bf16."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

import torch_gemm
from benchmarks.timing import Timer
from benchmarks.training import both_passes, random_matrix
from torch_gemm._timing import Call

_OPERATORS = torch.ops.mygemm
_ROUNDS = 7
_TOY = 32  # Divides the sizes where there is no GPU.

#: The lines to a block of each copy.
_COPIES = {
    "input": (1, 128),
    "gradient": (1, 1),
    "rows alone": (1, 0),
    "weight": (128, 0),
    "transposed weight": (0, 128),
}
_TOKENS = (256, 512, 1024, 2048, 8192)
_LINEAR = ((1024, 1024), (2048, 1024), (4096, 512), (4096, 1024), (1024, 4096), (2048, 2048))
_LINEAR_LARGE = ((3072, 3072), (4096, 4096), (14336, 4096))
_MLP = ((2048, 768), (3072, 1024), (4096, 1024), (8192, 2048), (14336, 4096))
#: I, H, experts and top_k.
_EXPERTS = (
    (768, 2048, 128, 8),
    (1024, 2048, 64, 8),
    (2048, 1024, 8, 2),
    (2048, 4096, 32, 4),
    (14336, 4096, 8, 2),
)

#: In bf16 and in fp8, and their weights.
_Layer = tuple[Sequence[Callable[..., Tensor]], list[Tensor]]


def _times(timer: Timer, calls: Sequence[Call]) -> list[float]:
    for call in calls:
        call()
    return timer.medians([timer.record([call]) for call in calls], _ROUNDS)


def time_passes(timer: Timer) -> None:
    """A pass's bytes are those that it must read and write. The copy moves as many."""
    device = timer.device
    divisor = 1 if device.type == "cuda" else _TOY
    print(f"{'pass':<48}{'us':>8}{'GB/s':>8}{'copy':>8}{'ratio':>7}")

    def report(name: str, call: Callable[[], Sequence[Tensor | None]], *inputs: Tensor) -> None:
        moved = sum(tensor.nbytes for tensor in (*inputs, *call()) if tensor is not None)
        source, target = torch.empty(2, moved // 32 * 4, device=device)
        ours, copy = _times(timer, [call, functools.partial(target.copy_, source)])
        rates = f"{moved / ours / 1e3:8.0f}{moved / copy / 1e3:8.0f}"
        print(f"{name:<48}{ours:8.1f}{rates}{copy / ours:7.2f}", flush=True)

    for rows, columns in ((8192, 4096), (14336, 4096)):
        for dtype in (torch.bfloat16, torch.float32):
            x = random_matrix(rows // divisor, columns // divisor, device).to(dtype)
            for role, blocks in _COPIES.items():
                name = f"{len(x)}x{x.shape[1]} {str(dtype).removeprefix('torch.')}, {role}"
                report(name, functools.partial(_OPERATORS._fp8_quantize, x, *blocks), x)
    tokens, width = 8192 // divisor, 14336 if divisor == 1 else 128
    inputs = [random_matrix(tokens, width * count, device) for count in (1, 2)]
    backward = functools.partial(_OPERATORS._fp8_gate_backward, *inputs, "silu", 1, 1, 128)
    report(f"{tokens}x{width} bfloat16, the gate's backward", backward, *inputs)


def _weight(rows: int, columns: int, device: torch.device) -> Tensor:
    return random_matrix(rows, columns, device, columns**-0.5)


def _linear(n: int, k: int, device: torch.device) -> _Layer:
    return (torch_gemm.linear, _OPERATORS._fp8_linear), [_weight(n, k, device)]


def _mlp(width: int, hidden: int, device: torch.device) -> _Layer:
    sizes = ((width, hidden), (width, hidden), (hidden, width))
    return (torch_gemm.gated_mlp, _OPERATORS._fp8_gated_mlp), [_weight(*s, device) for s in sizes]


def _experts(width: int, hidden: int, count: int, top_k: int, device: torch.device) -> _Layer:
    weights, index = torch.rand(max(_TOKENS), count, device=device).topk(top_k)

    def run(operator: Callable[..., Tensor], x: Tensor, *stacks: Tensor) -> Tensor:
        return operator(x, *stacks, index[: len(x)], weights[: len(x)])

    sizes = ((2 * width, hidden), (hidden, width))
    stacks = [_weight(count * n, k, device).view(count, n, k) for n, k in sizes]
    return [
        functools.partial(run, f) for f in (_OPERATORS.experts, _OPERATORS._fp8_experts)
    ], stacks


def time_layers(timer: Timer) -> bool:
    """Returns whether every layer came near its result and gradients in bf16."""
    device = timer.device
    ladders: list[tuple[Callable[..., _Layer], Sequence[tuple[int, ...]]]]
    ladders = [(_linear, _LINEAR + _LINEAR_LARGE), (_mlp, _MLP), (_experts, _EXPERTS)]
    token_counts: Sequence[int] = _TOKENS
    if device.type != "cuda":
        ladders = [(_linear, [(24, 16)]), (_mlp, [(128, 16)]), (_experts, [(24, 16, 4, 2)])]
        token_counts = [8, 160]
    print("fp8's speed over bf16's: forward and backward (forward alone), by the number of tokens")
    print(f"{'':<26}{''.join(f'{tokens:>13}' for tokens in token_counts)}{'ms, fp8':>9}  error")
    is_right = True
    for build, shapes in ladders:
        for shape in shapes:
            forms, weights = build(*shape, device)
            cells = []
            for tokens in token_counts:
                operands = [random_matrix(tokens, shape[1], device), *weights]
                gradient = random_matrix(tokens, weights[-1].shape[-2], device)
                steps = [functools.partial(both_passes, f, operands, gradient) for f in forms]
                forwards = [functools.partial(form, *operands) for form in forms]
                bf16, fp8, bf16_forward, fp8_forward = _times(timer, [*steps, *forwards])
                cells.append(f"{bf16 / fp8:6.2f} ({bf16_forward / fp8_forward:4.2f})")
            pairs = zip(steps[1](), steps[0](), strict=True)
            error = torch.stack([(x - exact).norm() / exact.norm() for x, exact in pairs]).max()
            is_right &= (is_near := bool(error < 0.12))
            name = f"{build.__name__[1:]} {'x'.join(map(str, shape))}"
            verdict = f"{error:.3f}{'' if is_near else ' WRONG'}"
            print(f"{name:<26}{''.join(cells)}{fp8 / 1e3:9.3f}  {verdict}", flush=True)
    return is_right
