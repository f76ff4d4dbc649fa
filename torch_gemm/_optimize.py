"""Gives a model's modules our fused operators, and reports on them."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

from torch.nn import Linear, Module

from torch_gemm._settings import check_bool

_Model = TypeVar("_Model", bound=Module)


class _Kind(Protocol):
    """A kind of module that one operator can run. Each is a file, such as ``_optimize_experts``."""

    OPERATOR: str

    def matches(self, module: Module) -> bool:
        """Whether the module is of this kind, and so belongs in the report."""

    def obstacle(self, module: Module) -> str | None:
        """Why the operator cannot run the module as it now is, or None."""

    def change(self, module: Module) -> None:
        """Makes the module use the operator, in each call that meets no obstacle."""

    def is_changed(self, module: Module) -> bool: ...


def _kinds() -> list[_Kind]:
    from torch_gemm import _optimize_fp8

    # A program that has not imported a library has none of its modules.
    if "transformers.integrations.moe" not in sys.modules:
        return [_optimize_fp8]
    from torch_gemm import _optimize_experts, _optimize_loss, _optimize_mlp

    return [_optimize_experts, _optimize_mlp, _optimize_loss, _optimize_fp8]


def _candidates(model: Module) -> Iterator[tuple[str, Module, _Kind, str | None]]:
    """Each module of a known kind, with its name and its obstacle."""
    kinds = _kinds()
    for name, module in model.named_modules():
        # peft alters the module for the length of each call, so between calls only its name tells.
        # A linear layer is the exception: the adapter only calls it.
        adapted = name.rpartition(".")[2] == "base_layer" and not isinstance(module, Linear)
        for kind in kinds:
            if kind.matches(module):
                yield name, module, kind, "has a peft adapter" if adapted else kind.obstacle(module)


def _check_model(model: object) -> None:
    if not isinstance(model, Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")


def optimize(model: _Model, *, fp8: bool = False) -> _Model:
    """Fuses the experts, gated MLPs and loss of a transformers model, and returns ``model``.

    A training step with ``labels=`` then returns ``None`` for its ``logits``.

    No parameter, name, class or configuration changes. A module that its operator cannot run keeps
    the implementation that it had, and so does one that becomes such later.
    :func:`optimization_report` says which and why. A second call is harmless.

    With ``fp8``, the linear layers, gated MLPs and experts of any model also run their three
    products in e4m3 with block scales. The output head does not, nor do layers or calls too small
    to gain. A later call without ``fp8`` does not undo that.

    Raises:
        NotImplementedError: With ``fp8``, a parameter is on a GPU that is not Hopper. Nothing has
            been changed.
    """
    _check_model(model)
    check_bool("fp8", fp8)
    if fp8:
        from torch_gemm import _optimize_fp8

        _optimize_fp8.mark(model)
    for _, module, kind, obstacle in _candidates(model):
        if obstacle is None:
            kind.change(module)
    return model


@dataclass(frozen=True)
class OptimizationRecord:
    """One module that :func:`optimize` considers."""

    name: str
    """As in ``model.named_modules()``."""
    class_name: str
    operator: str | None
    """The operator that runs the module, ``"fp8"``, or None if it was left."""
    reason: str | None
    """Why the module was left, or None if it was changed."""


@dataclass(frozen=True)
class OptimizationReport:
    """What :func:`optimize` changed and left. ``str()`` gives one line to all like layers."""

    changed: tuple[OptimizationRecord, ...]
    left: tuple[OptimizationRecord, ...]

    def __str__(self) -> str:
        lines = []
        for title, records in (("Changed", self.changed), ("Left", self.left)):
            count = len({record.name for record in records})
            lines += [f"{title}: {count} module{'s' * (count != 1)}", *_rows(records)]
        return "\n".join(lines)


def optimization_report(model: Module) -> OptimizationReport:
    """Lists the modules of ``model`` that now run our operators, and those left, with reasons."""
    _check_model(model)
    changed, left = [], []
    for name, module, kind, obstacle in _candidates(model):
        class_name = type(module).__name__
        if obstacle is None and kind.is_changed(module):
            changed.append(OptimizationRecord(name, class_name, kind.OPERATOR, None))
        else:
            reason = obstacle or "needs a call of optimize()"
            left.append(OptimizationRecord(name, class_name, None, reason))
    return OptimizationReport(tuple(changed), tuple(left))


def _rows(records: tuple[OptimizationRecord, ...]) -> Iterator[str]:
    """Joins the records that differ only in the first number of their names."""
    layers: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for record in records:
        fate = f"({record.class_name}): {record.operator or record.reason}"
        head, *rest = re.split(r"\b(\d+)\b", record.name, maxsplit=1)
        number, tail = rest or (None, "")
        layers[head, f"{tail} {fate}"] += [] if number is None else [int(number)]
    for (head, tail), numbers in layers.items():
        yield "  " + f"{head}{_ranges(numbers)}{tail}".lstrip()


def _ranges(numbers: list[int]) -> str:
    """Such as ``{0-3,7}``."""
    firsts = [number for number in numbers if number - 1 not in numbers]
    lasts = [number for number in numbers if number + 1 not in numbers]
    runs = zip(sorted(firsts), sorted(lasts), strict=True)
    text = ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
    return f"{{{text}}}" if len(numbers) > 1 else text
