"""Runs many plans on many cases and reports all that fail at once, in few lines."""

import math

import pytest
import torch

from . import progress
from .memory import Guards, soil
from .operands import describe, exact_product
from .plans import affordable, each_kind, every_plan, multiply

GUARDED_BYTES = 2**26
# Workers that share a GPU take turns on it, which makes waiting for it the main cost of a test. So
# results are compared together, about this many bytes at a time.
PENDING_BYTES = 2**24
SECONDS_A_CASE = 0.25
EXPLAINED_OPTIONS = ("out_dtype", "precision", "symmetric", "up", "offs")


class Checker:
    """Use in a `with` block, whose end fails the test, or skips it if `kernel` refused all."""

    def __init__(self, kernel):
        self.kernel = kernel
        self.ran = set()
        self._runs = 0
        self._faults = {}  # Case -> [(plan name, what is wrong)].

    def __enter__(self):
        return self

    def __exit__(self, error_type, error, traceback):
        if error is not None:
            if self._faults:
                print(self._report())
        elif self._faults:
            pytest.fail(self._report(), pytrace=False)
        elif not self._runs:
            pytest.skip(f"{self.kernel} takes none of these problems on this GPU")

    def plans(self, a, b, select=each_kind, **options):
        return affordable(select(every_plan(a, b, self.kernel, **options)), SECONDS_A_CASE)

    def check(self, a, b, expected=None, *, select=each_kind, bound=None, c=None, **options):
        """Every selected plan must give `expected`: exactly, or else within `bound`."""
        explained = {name: options[name] for name in EXPLAINED_OPTIONS if name in options}
        plans = self.plans(a, b, select, c=c if options.get("symmetric") else None, **explained)
        if not plans:
            return
        size, dtype = (*a.shape[:-1], b.shape[-1]), options.get("out_dtype") or a.dtype
        if "offs" in options:
            size = expected.shape
        elif expected is None:
            expected = exact_product(a, b, dtype)
        elif not torch.is_tensor(expected):
            expected = torch.full((), expected, dtype=dtype, device=a.device)
        expected = expected.expand(size)
        case = describe_case(a, b, c, **options)

        result_bytes = math.prod(size) * dtype.itemsize
        guards = Guards(result_bytes if result_bytes <= GUARDED_BYTES else 0, a.device)
        pending = {}
        for plan in plans:
            # With CUDA_LAUNCH_BLOCKING=1, a device fault is certain to be this plan's own.
            progress.announce(f"{plan.name}, or one of the {len(pending)} before it, on {case}")
            soil(a.device, result_bytes, plan.scratch_bytes)
            try:
                result = multiply(a, b, plan.name, c, **options)
            except (ValueError, RuntimeError) as error:
                self.note(case, plan.name, f"raises {str(error).splitlines()[0]}")
                if a.is_cuda:
                    torch.cuda.synchronize()  # Raises again if the device has faulted.
                continue
            if result_bytes >= PENDING_BYTES or not is_well_formed(result, size, dtype):
                self.note(case, plan.name, mismatch(result, expected, dtype, bound))
            else:
                pending[plan.name] = result.clone()
            del result
            if len(pending) * result_bytes >= PENDING_BYTES:
                self._settle(case, pending, expected, bound)
        self._settle(case, pending, expected, bound)
        if guards.broken():
            self.note(case, "one of the plans", "writes outside the result")

    def _settle(self, case, pending, expected, bound):
        if pending:
            any_wrong = bool(differs(torch.stack(list(pending.values())), expected, bound).any())
            for name, result in pending.items():
                fault = mismatch(result, expected, result.dtype, bound) if any_wrong else None
                self.note(case, name, fault)
            pending.clear()

    def note(self, case, name, fault):
        """Records that a plan ran, and its fault unless that is None."""
        self._runs += 1
        self.ran.add(name)
        if fault is not None:
            self._faults.setdefault(case, []).append((str(name), fault))

    def _report(self):
        failing = {name for faults in self._faults.values() for name, _ in faults}
        count = sum(map(len, self._faults.values()))
        lines = [f"{count} of {self._runs} runs fail, in {len(self._faults)} cases"]
        for index, (case, faults) in enumerate(list(self._faults.items())[:10]):
            lines.append(f"{case}: {len(faults)} plans, such as {faults[0][0]}")
            if index < 3:
                by_fault = {}
                for name, fault in faults:
                    by_fault.setdefault(fault, name)
                lines += [f"    {name}: {fault}" for fault, name in list(by_fault.items())[:2]]
        lines.append(f"failing: {fold_names(failing)}")
        never = set(map(str, self.ran)) - failing
        lines.append(f"never failing: {fold_names(never) if len(never) < 20 else len(never)}")
        return "\n".join(lines)


def describe_case(a, b, c=None, up=None, offs=None, **options):
    parts = [str(a.dtype).removeprefix("torch."), f"A {describe(a)}", f"B {describe(b)}"]
    if c is not None:
        parts.append(f"C {c.dtype} {describe(c)}")
    if up is not None:
        parts.append(f"Up {describe(up)}, {up.data_ptr() - b.data_ptr()} bytes from B")
    if offs is not None:
        parts.append(f"{len(offs)} offsets from {offs[:8].tolist()}")
    parts += [f"{key}={value}" for key, value in options.items() if value is not None]
    return "; ".join(parts)


def is_well_formed(result, size, dtype):
    return result.shape == size and result.dtype == dtype and result.is_contiguous()


def differs(result, expected, bound):
    return result != expected if bound is None else ~((result - expected).abs() <= bound)


def same_values(left, right):
    return torch.allclose(left, right, rtol=0, atol=0, equal_nan=True)


def mismatch(result, expected, dtype, bound=None):
    """None, or where and how `result` differs from `expected`. NaN always differs."""
    if not is_well_formed(result, expected.shape, dtype):
        return f"the result is {result.dtype} {describe(result)}"
    wrong = differs(result, expected, bound)
    if not wrong.any():
        return None
    first = []
    for _ in range(wrong.dim()):
        rest = wrong[tuple(first)]
        first.append(int(rest.reshape(len(rest), -1).any(1).byte().argmax()))
    got, right = result[tuple(first)].item(), expected[tuple(first)].item()
    return f"{locate(wrong)}; {first} is {got:.9g}, not {right:.9g}"


def locate(wrong):
    """How many elements are wrong, and in which entries, rows and columns."""
    # In parts, since counting widens every element to 64 bits.
    count = sum(int(part.sum()) for part in wrong.reshape(-1).split(2**26))
    parts = [f"{count} of {wrong.numel()} wrong"]
    for axis, label in enumerate(("entries", "rows", "columns")[-wrong.dim() :]):
        others = tuple(other for other in range(wrong.dim()) if other != axis)
        parts.append(f"{label} {ranges(wrong.any(others).cpu())}")
    return ", ".join(parts)


def ranges(mask):
    """The true stretches of a 1-D mask, as in "0-7 16-23"."""
    if mask.all():
        return "all"
    padded = torch.nn.functional.pad(mask, (1, 1))
    edges = (padded[1:] != padded[:-1]).nonzero().view(-1, 2)

    def spell(stretches):
        return [str(i) if j == i + 1 else f"{i}-{j - 1}" for i, j in stretches.tolist()]

    return " ".join(
        spell(edges) if len(edges) <= 5 else [*spell(edges[:4]), "..", *spell(edges[-1:])]
    )


def fold_names(names):
    """Plan names, with the variants that share the same steps written together."""
    by_variant = {}
    for name in sorted(names):
        variant, plus, steps = name.partition("+")
        by_variant.setdefault(variant, []).append(plus + steps or "alone")
    by_steps = {}
    for variant, steps in by_variant.items():
        by_steps.setdefault(" ".join(steps), []).append(variant)
    folded = [f"{','.join(variants)} {{{steps}}}" for steps, variants in by_steps.items()]
    return "; ".join(folded) or "none"
