"""Which kernel would run, and why."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torch_gemm._operators import NUMBERS, Precision

# A large product has dozens of candidates, and the slow ones would bury the answer.
_PRINTED_CANDIDATES = 8


@dataclass(frozen=True)
class Candidate:
    """A plan that can run the product."""

    name: str
    """As ``kernel=``, forces exactly this plan."""
    microseconds: float
    """The cost model's estimate, not a measurement."""
    scratch_bytes: int


@dataclass(frozen=True)
class Refusal:
    """A family or a variant that cannot run the product."""

    kernel: str
    reason: str


@dataclass(frozen=True)
class Explanation:
    """The planner's choice and all that it weighed. ``str()`` gives a short report."""

    kernel: str
    """The name of the chosen plan, ``"cpu"`` or ``"dequantize"``."""
    family: str
    summary: str
    candidates: tuple[Candidate, ...]
    """Fastest first, so the chosen plan leads."""
    refusals: tuple[Refusal, ...]
    declined_for: str | None = None
    """Why :func:`enable` would leave PyTorch's own form of the product to PyTorch."""
    tuned_kernel: str | None = None
    """The plan that :func:`enable` would take from its tuning file, in place of `kernel`."""

    @property
    def routed(self) -> bool:
        """Whether :func:`enable` would take PyTorch's own form of the product."""
        return self.declined_for is None

    def __str__(self) -> str:
        lines = [f"{self.kernel}: {self.summary}"]
        if self.candidates:
            lines += ["Candidates, by estimated time:", *_candidate_rows(self.candidates)]
        if self.refusals:
            lines.append("Cannot run:")
            lines += [f"  {refusal.kernel}: {refusal.reason}" for refusal in self.refusals]
        return "\n".join(lines)


def _candidate_rows(candidates: tuple[Candidate, ...]) -> list[str]:
    printed = candidates[:_PRINTED_CANDIDATES]
    width = max(len(candidate.name) for candidate in printed)
    rows = [
        f"  {candidate.name:<{width}} {candidate.microseconds:10.1f} us"
        + (f"  {candidate.scratch_bytes:,} bytes of scratch" if candidate.scratch_bytes else "")
        for candidate in printed
    ]
    if len(candidates) > len(printed):
        rows.append(f"  and {len(candidates) - len(printed)} more in .candidates")
    return rows


def explain(
    a: Tensor,
    b: Tensor,
    *,
    scale_a: Tensor | float | None = None,
    scale_b: Tensor | float | None = None,
    symmetric: bool = False,
    c: Tensor | None = None,
    up: Tensor | None = None,
    offs: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    precision: Precision | None = None,
    kernel: str | None = None,
) -> Explanation:
    """Says what :func:`matmul` would do now, and whether it would be routed. Launches nothing.

    With the two scales it speaks of :func:`scaled_mm`, and with ``symmetric`` of
    :func:`symmetric_mm`, whose ``c`` it then takes. ``explain(x, gate.T, up=up.T)`` speaks of
    :func:`gated_linear`, for a 2-D ``x`` and with no gradient. With ``offs`` it speaks of
    :func:`grouped_mm`, and with the scales too of :func:`scaled_grouped_mm`.

    The answer follows autocast, PyTorch's TF32 setting and :func:`batch_invariant`. Arguments that
    the product would refuse raise the same error here.
    """
    scales = (
        a.new_empty((), dtype=torch.float32) if isinstance(scale, NUMBERS) else scale
        for scale in (scale_a, scale_b)
    )
    family, summary, names, microseconds, scratch_bytes, refused, reasons, declined_for, tuned = (
        torch.ops.mygemm._explain(
            a, b, *scales, out_dtype, precision, kernel, symmetric, c, up, offs
        )
    )
    routing = f"leaves it: {declined_for}" if declined_for else "takes it"
    if tuned:
        routing += f", with the tuning file's {tuned}"
    return Explanation(
        kernel=names[0] if names else family,
        family=family,
        summary=f"{summary} enable() {routing}.",
        candidates=tuple(map(Candidate, names, microseconds, scratch_bytes)),
        refusals=tuple(map(Refusal, refused, reasons)),
        declined_for=declined_for,
        tuned_kernel=tuned,
    )


def kernels() -> list[str]:
    """Lists every kernel family, each followed by its variants. Only family names are stable."""
    return list(torch.ops.mygemm._kernels())
