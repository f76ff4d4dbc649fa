"""Sharding rules for DTensor.

Along one dimension of a mesh, a product is replicated, or divided by entries, rows, columns or K.
Each rule lists those ways, and DTensor takes the one that needs the least communication.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from torch_gemm._lazy import after_import

# Dimensions are counted from the end, so that they fit a tensor that broadcasts too.
_BATCH, _ROWS, _COLUMNS = -3, -2, -1


class _Division(NamedTuple):
    """The dimension that each tensor is sharded along, or None where it is whole."""

    result: int | None
    a: int | None
    b: int | None


_WHOLE = _Division(None, None, None)
_BY_ENTRIES = _Division(_BATCH, _BATCH, _BATCH)
_BY_ROWS = _Division(_ROWS, _ROWS, None)
_BY_COLUMNS = _Division(_COLUMNS, None, _COLUMNS)
_BY_K = _Division(None, _COLUMNS, _ROWS)  # Each rank's result is a partial sum.

#: The placement of each result, then of each tensor argument.
_Way = list[Any]


def register() -> None:
    """Waits for DTensor's module, which takes most of a second to import."""
    after_import("torch.distributed.tensor", _register_rules)


def _register_rules() -> None:
    # register_sharding wraps the same two calls, but its package imports torch._dynamo, and we may
    # be in the middle of that very import.
    from torch.distributed.tensor import DTensor
    from torch.distributed.tensor._op_schema import RuntimeSchemaInfo

    # matmul and the linear layers are made of these, and so is every backward pass.
    rules: dict[str, Callable[..., list[_Way]]] = {
        "mm": _product,
        "bmm": _product,
        "addmm": _product_with_c,
        "baddbmm": _product_with_c,
        "scaled_mm": _scaled_product,
        "symmetric_mm": _symmetric_product,
        "_mm_activation": _activated_product,
        "_gated_mm": _gated_product,
        "_mm_activation_forward": _activated_product_and_factors,
        "_gated_mm_forward": lambda *_: _gated_ways("hidden factors x weight_t weight_t"),
        "_gate_backward": lambda *_: _gated_ways("factors hidden factors"),
        "_backward_through_gate": lambda *_: _gated_ways("factors hidden x weight_t factors"),
        "_gated_weight_gradients": _gated_weight_gradients,
    }
    for name, rule in rules.items():
        # DTensor remembers the result's dtype with the sharding, so out_dtype must be in its key.
        key = RuntimeSchemaInfo(static_argnum=3, static_kwargkey=["out_dtype"])
        DTensor._op_dispatcher.sharding_propagator.register_op_strategy(
            getattr(torch.ops.mygemm, name).default, partial(_strategy, rule), key
        )


def _strategy(rule: Callable[..., list[_Way]], call: Any) -> Any:
    from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy

    tensors = [argument.strategies[0].output_spec for argument in call.args_strategy]
    results = len(call.op._schema.returns)
    return expand_to_full_mesh_op_strategy(
        call.get_mesh_from_args(), call, rule(*tensors), input_index=results
    )


def _product(a: Any, b: Any) -> list[_Way]:
    return [_place(division, a.ndim) for division in (*_whole_sums(a.ndim), _BY_K)]


def _product_with_c(c: Any, a: Any, b: Any) -> list[_Way]:
    ways = []
    for division in _whole_sums(a.ndim):
        result, *operands = _place(division, a.ndim)
        ways.append([result, _broadcast(c.shape, division.result), *operands])
    # To count c once, DTensor divides it by the number of ranks, which an integer cannot bear.
    if c.tensor_meta.dtype.is_floating_point or c.tensor_meta.dtype.is_complex:
        result, *operands = _place(_BY_K, a.ndim)
        ways.append([result, result, *operands])
    return ways


def _activated_product(a: Any, b: Any, *bias: Any) -> list[_Way]:
    return [
        _place(division, a.ndim) + [_broadcast(tensor.shape, division.result) for tensor in bias]
        for division in _whole_sums(a.ndim)
    ]


def _gated_product(a: Any, b: Any, up: Any) -> list[_Way]:
    return [[*way, way[-1]] for way in _activated_product(a, b)]


def _activated_product_and_factors(*tensors: Any) -> list[_Way]:
    return [[way[0], *way] for way in _activated_product(*tensors)]


def _gated_ways(roles: str) -> list[_Way]:
    """Whole, by rows and by hidden columns, for tensors that lie as the named ones of an MLP do."""
    from torch.distributed.tensor import Replicate, Shard

    by_rows = {"x": 0, "hidden": 0, "factors": 0}
    by_columns = {"weight_t": 1, "hidden": 1, "factors": 2}
    return [
        [Shard(dims[role]) if role in dims else Replicate() for role in roles.split()]
        for dims in ({}, by_rows, by_columns)
    ]


def _gated_weight_gradients(grad_factors: Any, x: Any) -> list[_Way]:
    from torch.distributed.tensor import Partial, Replicate, Shard

    whole, by_rows, by_columns = _gated_ways("factors x")
    return [[Replicate(), *whole], [Partial(), *by_rows], [Shard(1), *by_columns]]


def _scaled_product(a: Any, b: Any, scale_a: Any, scale_b: Any, *bias: Any) -> list[_Way]:
    """A shard may end inside a block, so no axis is divided along which blocks share a scale."""
    from torch.distributed.tensor import Replicate, Shard

    # Scales for a that lack K run down the rows, unlike ones that broadcast.
    row_scales = (*scale_a.shape, 1) if scale_a.ndim == a.ndim - 1 else scale_a.shape
    shapes = (row_scales, scale_b.shape, *(tensor.shape for tensor in bias))

    def suits(scales: Sequence[int], operand: Any, dim: int) -> bool:
        return -dim > len(scales) or scales[dim] in (1, operand.shape[dim])

    def way(dim: int | None) -> _Way:
        """With the result whole, or sharded along `dim`."""
        result = Replicate() if dim is None else Shard(a.ndim + dim)
        operands = [Replicate(), Shard(1)] if dim == _COLUMNS else [result, Replicate()]
        return [result, *operands, *(_broadcast(shape, dim) for shape in shapes)]

    by_line = suits(row_scales, a, _ROWS) and suits(scale_b.shape, b, _COLUMNS)
    by_line = by_line and all(size == 1 for size in (*row_scales[-1:], *scale_b.shape[-2:-1]))
    dims: list[int | None] = [None, *range(-a.ndim, _ROWS)]
    dims += [_ROWS] if by_line or row_scales[_ROWS] == a.shape[_ROWS] else []
    dims += [_COLUMNS] if by_line or scale_b.shape[_COLUMNS] == b.shape[_COLUMNS] else []
    ways = [way(dim) for dim in dims]
    if by_line and not bias:
        result, of_a, _ = _place(_BY_K, a.ndim)
        ways.append([result, of_a, Shard(0), Replicate(), Replicate()])
    return ways


def _symmetric_product(a: Any, b: Any, *c: Any) -> list[_Way]:
    """Each rank needs whole squares. Mirroring is linear, so they may be partial sums."""
    ways = [
        _place(division, a.ndim) + [_broadcast(tensor.shape, division.result) for tensor in c]
        for division in (_WHOLE, *([_BY_ENTRIES] if a.ndim == 3 else []))
    ]
    by_k = _place(_BY_K, a.ndim)
    return [*ways, by_k + by_k[:1] * len(c)]


def _whole_sums(rank: int) -> list[_Division]:
    """The divisions that leave each rank finished elements of the result."""
    return [_WHOLE, _BY_ROWS, _BY_COLUMNS, *([_BY_ENTRIES] if rank == 3 else [])]


def _place(division: _Division, rank: int) -> _Way:
    from torch.distributed.tensor import Partial, Replicate, Shard

    result, *operands = (Replicate() if dim is None else Shard(rank + dim) for dim in division)
    return [Partial() if division == _BY_K else result, *operands]


def _broadcast(shape: Sequence[int], dim: int | None) -> Any:
    """The placement of a tensor that broadcasts to a result that is sharded along `dim`."""
    from torch.distributed.tensor import Replicate, Shard

    if dim is None or -dim > len(shape) or shape[dim] == 1:
        return Replicate()
    return Shard(len(shape) + dim)
