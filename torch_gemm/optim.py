"""Optimizers whose products run on this project's kernels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim._muon import _adjust_lr
from torch.optim._muon import muon as _pytorch_step

from torch_gemm._eligibility import is_dense, is_plain
from torch_gemm._operators import baddbmm, symmetric_mm

__all__ = ["MUON_BATCH_BYTES", "Muon"]

MUON_BATCH_BYTES = 256 * 2**20
"""The most that a batch's temporary tensors take. A matrix that needs more goes alone."""

_MUON_OPTIONS = (
    "lr",
    "weight_decay",
    "momentum",
    "nesterov",
    "ns_coefficients",
    "eps",
    "ns_steps",
    "adjust_lr_fn",
)


class _Entry(NamedTuple):
    param: Tensor
    grad: Tensor
    buffer: Tensor


class Muon(torch.optim.Muon):
    """:class:`torch.optim.Muon`, with its arguments and ``state_dict``, on symmetric products.

    A group's parameters of one shape, dtype and device are orthogonalised together, in batches of
    at most :data:`MUON_BATCH_BYTES`. What the operators do not take, such as a DTensor, goes
    through PyTorch's own step.
    """

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates each parameter that has a gradient, and returns what ``closure`` does."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for group in self.param_groups:
            self._step_group(group)
        return loss

    def _step_group(self, group: dict[str, Any]) -> None:
        # Calling super().step() would run the hooks a second time.
        columns: tuple[list[Tensor], list[Tensor], list[Tensor]] = ([], [], [])
        self._init_group(group, *columns)

        # PyTorch's step raises the errors for bad options.
        valid = group["ns_steps"] < 100 and len(group["ns_coefficients"]) == 3
        alike: dict[tuple[object, ...], list[_Entry]] = {}
        others: list[_Entry] = []
        seen: set[int] = set()  # A parameter that is listed twice takes two steps, in turn.
        for entry in map(_Entry, *columns):
            param = entry.param
            if valid and id(param) not in seen and all(map(_suits, entry)):
                key = (param.shape, param.device, param.dtype, entry.grad.dtype)
                alike.setdefault(key, []).append(entry)
            else:
                others.append(entry)
            seen.add(id(param))

        for entries in alike.values():
            size = max(1, MUON_BATCH_BYTES // _temporary_bytes(entries[0].grad))
            for start in range(0, len(entries), size):
                _step_batch(entries[start : start + size], group)
        for param, grad, buffer in others:
            options = {name: group[name] for name in _MUON_OPTIONS}
            _pytorch_step([param], [grad], [buffer], has_complex=False, **options)


def _suits(tensor: Tensor) -> bool:
    return is_plain(tensor) and is_dense(tensor) and tensor.ndim == 2 and tensor.numel() > 0


def _temporary_bytes(grad: Tensor) -> int:
    """Nesterov's direction and its bfloat16 copy, or later a round's four bfloat16 matrices."""
    return grad.numel() * max(grad.element_size() + 2, 4 * 2)


def _step_batch(batch: list[_Entry], group: dict[str, Any]) -> None:
    params, grads, buffers = map(list, zip(*batch, strict=True))
    x = _advance_momentum(grads, buffers, group["momentum"], group["nesterov"])
    x /= torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True).clamp(min=group["eps"])
    for _ in range(group["ns_steps"]):
        x = _newton_schulz_round(x, *group["ns_coefficients"])

    lr: Any = group["lr"].squeeze() if isinstance(group["lr"], Tensor) else group["lr"]
    decay = 1 - lr * group["weight_decay"]
    for param in params:  # On the CPU, _foreach_mul_ would round the factor to 16 bits.
        param.mul_(decay)
    rate = -_adjust_lr(lr, group["adjust_lr_fn"], params[0].shape)
    if isinstance(rate, Tensor) and rate.device == x.device:
        # As an alpha, the host would read it. With a dimension, it is not rounded to 16 bits.
        for param, update in zip(params, x.unbind(), strict=True):
            param.addcmul_(update, rate.reshape(1))
    else:
        torch._foreach_add_(params, x.unbind(), alpha=float(rate))


def _advance_momentum(
    grads: list[Tensor], buffers: list[Tensor], momentum: float, nesterov: bool
) -> Tensor:
    """Updates the buffers, and returns the step's directions as a new bfloat16 batch."""
    torch._foreach_lerp_(buffers, grads, 1 - momentum)
    directions = torch._foreach_lerp(grads, buffers, momentum) if nesterov else buffers
    x = grads[0].new_empty((len(grads), *grads[0].shape), dtype=torch.bfloat16)
    torch._foreach_copy_(x.unbind(), directions)
    return x


def _newton_schulz_round(x: Tensor, a: float, b: float, c: float) -> Tensor:
    tall = x.shape[1] > x.shape[2]
    wide = x.mT if tall else x
    gram = symmetric_mm(wide, wide.mT)
    polynomial = symmetric_mm(gram, gram, gram, beta=b, alpha=c)
    # The polynomial is symmetric, so on the right it spares a tall result being transposed back.
    return baddbmm(x, x, polynomial, beta=a) if tall else baddbmm(x, polynomial, x, beta=a)
