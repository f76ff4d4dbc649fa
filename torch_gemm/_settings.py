"""Settings of the whole process. They live in the library, which reads them on every call."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

_has_warned_of_idle_block = False


def call_untraced(function: Callable[..., Any], *arguments: object) -> Any:
    """Reads or changes a setting now, and keeps that out of any graph that is being traced."""
    if not torch.compiler.is_compiling():
        return function(*arguments)
    # torch.compile would run the function once and leave it out of the graph. Where the graph may
    # not be broken, the message is the error.
    torch._dynamo.graph_break(
        msg="A graph cannot hold torch_gemm's settings. Use batch_invariant(), enable() and the "
        "like outside the function that is compiled or exported."
    )
    return torch.compiler.disable(_call_outside_graph)(function, *arguments)


def _call_outside_graph(function: Callable[..., Any], *arguments: object) -> Any:
    if not torch.compiler.is_exporting():
        return function(*arguments)
    warnings.warn(
        "An exported program does not hold torch_gemm's settings: it neither changes nor reads "
        "them. Use batch_invariant() and enable() where the program is run.",
        stacklevel=1,
    )
    with _disable_current_modes():
        return function(*arguments)


def check_bool(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {value!r}")


def is_batch_invariant() -> bool:
    """Whether :func:`batch_invariant` mode is on."""
    return bool(call_untraced(torch.ops.mygemm._is_batch_invariant))


def set_batch_invariant(enabled: bool) -> None:
    """Turns :func:`batch_invariant` mode on or off, for every thread."""
    check_bool("enabled", enabled)
    call_untraced(torch.ops.mygemm._set_batch_invariant, enabled)


@contextmanager
def batch_invariant(enabled: bool = True) -> Iterator[None]:
    """Within the block, a row of a CUDA result depends on nothing but its own inputs.

    It has the same bits whatever other rows or batch entries are in the call, wherever it stands
    among them and however the operands are aligned. That holds for this package's operators, and
    for PyTorch's own products only under :func:`enable`. The first block of a process in which
    neither kind ran gives a warning.

    The setting holds for every thread, so that it covers a backward pass started in the block.
    Blocks nest, and the earlier setting comes back on exit, after an exception too. A CUDA graph
    keeps the kernels that were chosen when it was captured.
    """
    previous = is_batch_invariant()
    products = call_untraced(torch.ops.mygemm._invariant_products)
    set_batch_invariant(enabled)
    try:
        yield
    finally:
        set_batch_invariant(previous)
    if enabled:
        call_untraced(_warn_if_idle, products)


def _warn_if_idle(products_before: int) -> None:
    global _has_warned_of_idle_block
    if _has_warned_of_idle_block or torch.compiler.is_exporting():
        return
    if torch.ops.mygemm._invariant_products() == products_before:
        _has_warned_of_idle_block = True
        warnings.warn(
            "No product of torch_gemm's ran in this batch_invariant() block, so it had no effect. "
            "PyTorch's own products are covered only after torch_gemm.enable(), and only on CUDA "
            "tensors.",
            stacklevel=5,  # Past call_untraced, the generator and contextlib, to the user's block.
        )
