"""Checks results cheaply enough to do so before every measurement."""

import dataclasses
import itertools
import math
import random

import torch

from benchmarks.formats import FORMATS
from benchmarks.shapes import Shape


class Reference:
    """The true product on a grid of rows and columns, with a bound for each element's error."""

    def __init__(self, shape: Shape, a: torch.Tensor, b: torch.Tensor) -> None:
        self._shape = shape
        self._format = FORMATS[shape.dtype]
        lines = 48 if self._format.is_integer else max(16, min(256, 2**25 // shape.k))
        self._rows = _spread(shape.m, lines, a.device)
        self._columns = _spread(shape.n, lines, a.device)
        terms = len(self._rows) * len(self._columns) * shape.k
        self._entries = _spread(shape.batch, max(4, min(256, 2**26 // terms)), a.device)

        a = _with_batch(a)[self._entries[:, None], self._rows]
        b = _with_batch(b).mT[self._entries[:, None], self._columns].mT
        if self._format.is_integer:
            self._expected = (a.cpu().long() @ b.cpu().long()).to(a.device)
        else:
            a, b = a.to(self._format.wide_dtype), b.to(self._format.wide_dtype)
            self._expected = a @ b
            self._sum_error = _relative_sum_error(shape) * (a.abs() @ b.abs())

    def fault(self, result: torch.Tensor) -> str | None:
        """What is wrong with `result`, or None."""
        result = _with_batch(result)
        size = (self._shape.batch, self._shape.m, self._shape.n)
        if result.shape != size:
            return f"the result has size {tuple(result.shape)}, not {size}"
        sample = result[self._entries[:, None, None], self._rows[:, None], self._columns]
        if self._format.is_integer:
            expected = self._expected.to(sample.dtype)
            right = sample == expected
        else:
            expected = self._expected
            limits = torch.finfo(sample.dtype)
            rounding = limits.eps / 2 * (expected.abs() + self._sum_error + limits.tiny)
            right = (sample - expected).abs() <= rounding + self._sum_error  # NaN fails.
        if right.all():
            return None
        wrong = (~right).nonzero()
        entry, row, column = wrong[0].tolist()
        place = [int(self._entries[entry]), int(self._rows[row]), int(self._columns[column])]
        got, true = sample[entry, row, column].item(), expected[entry, row, column].item()
        return f"{len(wrong)} of {right.numel()} samples; {place} is {got:.6g}, not {true:.6g}"


class GatedReference:
    """The same for silu(a @ b) * (a @ up)."""

    def __init__(self, shape: Shape, a: torch.Tensor, b: torch.Tensor, up: torch.Tensor) -> None:
        self._rows = _spread(shape.m, 128, a.device)
        self._columns = _spread(shape.n, 128, a.device)
        a = a[self._rows].double()
        weights = torch.stack([b[:, self._columns], up[:, self._columns]]).double()
        gate, factor = a @ weights
        gate_error, factor_error = _relative_sum_error(shape) * (a.abs() @ weights.abs())
        self._expected = torch.nn.functional.silu(gate) * factor
        # Twice what the sums' errors alone would make of it covers silu's slope and its own error.
        self._error = 2 * (gate_error * factor.abs() + gate.abs() * factor_error)

    def fault(self, result: torch.Tensor) -> str | None:
        sample = result[self._rows[:, None], self._columns]
        limits = torch.finfo(sample.dtype)
        rounding = limits.eps / 2 * (self._expected.abs() + self._error + limits.tiny)
        right = (sample - self._expected).abs() <= rounding + self._error  # NaN fails.
        return None if right.all() else f"{int((~right).sum())} of {right.numel()} samples"


class GroupedReference:
    """The same for some groups of a product whose M or K is cut. `shape` has the whole axis."""

    def __init__(self, shape: Shape, a: torch.Tensor, b: torch.Tensor, offs: torch.Tensor) -> None:
        spans = list(itertools.starmap(slice, itertools.pairwise([0, *offs.tolist()])))
        filled = [group for group, span in enumerate(spans) if span.start < span.stop]
        self._zeros = sorted(set(range(len(spans))) - set(filled))[:1] if b.dim() == 2 else []
        #: For each, the group, its part of the result and what that should be.
        self._groups: list[tuple[int, int | slice, Reference]] = []
        for place in _spread(len(filled), 6, torch.device("cpu")).tolist():
            group = filled[place]
            span, size = spans[group], spans[group].stop - spans[group].start
            if b.dim() == 3:
                reference = Reference(dataclasses.replace(shape, m=size), a[span], b[group])
            else:
                reference = Reference(dataclasses.replace(shape, k=size), a[:, span], b[span])
            self._groups.append((group, span if b.dim() == 3 else group, reference))

    def fault(self, result: torch.Tensor) -> str | None:
        for group, part, reference in self._groups:
            if fault := reference.fault(result[part]):
                return f"in group {group}, {fault}"
        return next(
            (f"group {g} is empty, but not zero" for g in self._zeros if result[g].any()), None
        )


class Baseline:
    """One plan's result, against which every element of the other plans' results is held."""

    def __init__(self, shape: Shape, name: str, result: torch.Tensor) -> None:
        self._name = name
        self._result = result
        self._is_integer = FORMATS[shape.dtype].is_integer
        self._tolerance = 0.0
        if not self._is_integer:
            # Two right results can round apart. For normal data, |A| @ |B| is about K.
            rounding = torch.finfo(result.dtype).eps * _largest(result)
            self._tolerance = rounding + 2 * _relative_sum_error(shape) * (shape.k + 16)

    def fault(self, result: torch.Tensor) -> str | None:
        """What is wrong with `result`, or None. Overwrites it."""
        # In place, so that the next plan cannot pass on what this one left in the same memory.
        difference = result.sub_(self._result)
        if self._is_integer:
            wrong = int(difference.count_nonzero())
            return f"{wrong} elements differ from {self._name}" if wrong else None
        distance = _largest(difference)
        if distance <= self._tolerance:
            return None
        return f"differs from {self._name} by {distance:.4g}; {self._tolerance:.4g} is allowed"


def _relative_sum_error(shape: Shape) -> float:
    """A bound on the error before the last rounding, as a share of |A| @ |B|, for normal data."""
    number_format = FORMATS[shape.dtype]
    is_double = number_format.dtype in (torch.float64, torch.complex128)
    accumulator = torch.float64 if is_double else torch.float32
    return torch.finfo(accumulator).eps * (math.sqrt(shape.k) + 8) + number_format.term_error


def _spread(extent: int, count: int, device: torch.device) -> torch.Tensor:
    """Two indices at each edge and a random one from each of `count` equal stretches."""
    if extent <= count:
        return torch.arange(extent, device=device)
    generator = random.Random(extent)
    inner = (int((index + generator.random()) * extent / count) for index in range(count))
    return torch.tensor(sorted({0, 1, extent - 2, extent - 1, *inner}), device=device)


def _with_batch(matrix: torch.Tensor) -> torch.Tensor:
    return matrix if matrix.dim() == 3 else matrix[None]


def _largest(tensor: torch.Tensor) -> float:
    """The largest magnitude, or NaN if there is one."""
    return float(torch.linalg.vector_norm(tensor, math.inf))
