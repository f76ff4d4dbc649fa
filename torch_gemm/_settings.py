"""Settings of the whole process. They live in the library, which reads them on every call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch


def call_untraced(operator: Callable[..., Any], *arguments: object) -> Any:
    # While tracing, torch.compile would run the operator once and leave it out of the graph.
    if torch.compiler.is_compiling():
        return torch.compiler.disable(call_untraced)(operator, *arguments)
    return operator(*arguments)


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
    among them and however the operands are aligned.

    The setting holds for every thread, so that it covers a backward pass started in the block.
    Blocks nest, and the earlier setting comes back on exit, after an exception too. A CUDA graph
    keeps the kernels that were chosen when it was captured.
    """
    previous = is_batch_invariant()
    set_batch_invariant(enabled)
    try:
        yield
    finally:
        set_batch_invariant(previous)
