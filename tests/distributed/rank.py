"""One of two gloo ranks: `rank.py RANK RENDEZVOUS_FILE`.

Every rank draws the same numbers, so each can compute what one process would.
"""

import copy
import datetime
import functools
import importlib.util
import itertools
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.testing import assert_close

import torch_gemm

# isort: split
# After torch_gemm, so that its rules arrive through the import hook.
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

RANKS = 2
WHOLE = Replicate()


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def spread(mesh, tensors, placements):
    return [
        distribute_tensor(tensor.detach(), mesh, [placement], src_data_rank=None).requires_grad_(
            tensor.requires_grad
        )
        for tensor, placement in zip(tensors, placements, strict=True)
    ]


def every_placement(mesh, ours, theirs, *shapes):
    """Odd sizes leave the ranks uneven shards."""
    tensors = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    expected = theirs(*tensors)
    gradients = torch.autograd.grad(expected.square().sum(), tensors)
    choices = [[WHOLE, *(Shard(dim) for dim, size in enumerate(s) if size > 1)] for s in shapes]
    for placements in itertools.product(*choices):
        inputs = spread(mesh, tensors, placements)
        result = whole(ours(*inputs))
        result.square().sum().backward()
        assert_close([result, *(whole(t.grad) for t in inputs)], [expected, *gradients])


def products(mesh):
    every_placement(mesh, torch_gemm.mm, torch.mm, (5, 7), (7, 3))
    every_placement(mesh, torch_gemm.bmm, torch.bmm, (3, 5, 4), (3, 4, 2))
    every_placement(mesh, torch_gemm.matmul, torch.matmul, (4, 7), (7,))


def products_with_c(mesh):
    def scaled(operator):
        return lambda *tensors: operator(*tensors, beta=3, alpha=-2)

    for c in ((5, 3), (3,), (5, 1)):
        every_placement(mesh, scaled(torch_gemm.addmm), scaled(torch.addmm), c, (5, 7), (7, 3))
    shapes = (3, 1, 2), (3, 5, 4), (3, 4, 2)
    every_placement(mesh, scaled(torch_gemm.baddbmm), scaled(torch.baddbmm), *shapes)


def matching_shards_stay_where_they_are(mesh):
    a, b = torch.randn(2, 4, 6), torch.randn(2, 6, 8)
    for left, right, result in [
        (WHOLE, WHOLE, WHOLE),
        (Shard(0), Shard(0), Shard(0)),
        (Shard(1), WHOLE, Shard(1)),
        (WHOLE, Shard(2), Shard(2)),
        (Shard(2), Shard(1), Partial()),
    ]:
        assert torch_gemm.bmm(*spread(mesh, (a, b), (left, right))).placements == (result,)


def integers_and_wider_results(mesh):
    c, a, b = (torch.randint(-9, 9, shape) for shape in ((4, 8), (4, 6), (6, 8)))
    inputs = spread(mesh, (c, a, b), (WHOLE, Shard(1), Shard(0)))
    assert_close(whole(torch_gemm.addmm(*inputs)), torch.addmm(c, a, b))
    narrow = spread(mesh, (a.bfloat16(), b.bfloat16()), (Shard(0), WHOLE))
    assert torch_gemm.mm(*narrow).dtype == torch.bfloat16
    assert torch_gemm.mm(*narrow, out_dtype=torch.float32).dtype == torch.float32


def activations(mesh):
    def ours(*tensors):
        return torch_gemm.linear(*tensors, activation="silu")

    def theirs(*tensors):
        return F.silu(F.linear(*tensors))

    every_placement(mesh, ours, theirs, (5, 7), (3, 7), (3,))
    # Without gradients the activation is fused, and must never meet a partial sum.
    for shapes in (((4, 6), (8, 6)), ((4, 6), (8, 6), (8,))):
        tensors = [torch.randn(shape) for shape in shapes]
        for x, weight in itertools.product((WHOLE, Shard(0), Shard(1)), repeat=2):
            inputs = spread(mesh, tensors, (x, weight, WHOLE)[: len(tensors)])
            assert_close(whole(ours(*inputs)), theirs(*tensors))


def scaled_products(mesh):
    a, b = (torch.randint(-9, 9, shape, dtype=torch.int8) for shape in ((4, 6), (6, 4)))
    for shapes in (((), ()), ((4, 1), (1, 4)), ((4,), (4,)), ((4, 1), (1, 4), (4,))):
        tensors = [a, b, *(torch.rand(shape) for shape in shapes)]
        expected = torch_gemm.scaled_mm(*tensors, out_dtype=torch.float32)
        for operands in itertools.product((WHOLE, Shard(0), Shard(1)), repeat=2):
            inputs = spread(mesh, tensors, (*operands, *[WHOLE] * len(shapes)))
            assert_close(whole(torch_gemm.scaled_mm(*inputs, out_dtype=torch.float32)), expected)

    # A batch, and block scales. gloo cannot move 8-bit floats, so each is divided as it may be.
    a, b = (torch.randn(shape).to(torch.float8_e4m3fn) for shape in ((2, 140, 300), (300, 140)))
    by_entries, by_rows, by_columns = (Shard(0), WHOLE), (Shard(1), WHOLE), (WHOLE, Shard(1))
    for shapes, divisions in (
        (((2, 140), (140,)), (by_entries, by_rows, by_columns)),
        (((2, 140, 3), (3, 2)), (by_entries, by_rows)),
        (((2, 2, 3), (3, 140)), (by_entries, by_columns)),
    ):
        tensors = [a, b, *(torch.rand(shape) for shape in shapes)]
        expected = torch_gemm.scaled_mm(*tensors, out_dtype=torch.float32)
        for operands in divisions:
            inputs = spread(mesh, [a.float(), b.float(), *tensors[2:]], (*operands, WHOLE, WHOLE))
            inputs[:2] = (operand.to(a.dtype) for operand in inputs[:2])
            assert_close(whole(torch_gemm.scaled_mm(*inputs, out_dtype=torch.float32)), expected)


def symmetric_products(mesh):
    """Divided by K, each rank has a partial sum that is not symmetric."""
    for batch in ((), (3,)):
        a, c = torch.randn(*batch, 4, 5), torch.randn(4, 4)
        tensors = [t.double().requires_grad_() for t in (a, torch.eye(5).flip(0) @ a.mT, c + c.T)]
        choices = [WHOLE, *map(Shard, range(a.dim()))]
        for count, *placements in itertools.product((2, 3), choices, choices):
            given = tensors[:count]
            inputs = spread(mesh, given, (*placements, Shard(0))[:count])
            results = [whole(torch_gemm.symmetric_mm(*x, beta=3)) for x in (inputs, given)]
            gradients = torch.autograd.grad(results[0].square().sum(), inputs)
            assert_close(*results)
            assert_close(
                tuple(map(whole, gradients)), torch.autograd.grad(results[1].square().sum(), given)
            )
    inputs = spread(mesh, (a, a.mT), (Shard(0), Shard(0)))
    assert torch_gemm.symmetric_mm(*inputs).placements == (Shard(0),)


def gated_layers(mesh):
    def theirs(x, gate, up):
        return F.silu(x @ gate.T) * (x @ up.T)

    every_placement(mesh, torch_gemm.gated_linear, theirs, (5, 7), (3, 7), (3, 7))
    # Without gradients it is one operator, which must never meet a partial sum.
    tensors = [torch.randn(shape) for shape in ((4, 6), (8, 6), (8, 6))]
    for placements in itertools.product((WHOLE, Shard(0), Shard(1)), repeat=3):
        result = torch_gemm.gated_linear(*spread(mesh, tensors, placements))
        assert_close(whole(result), theirs(*tensors))
        if placements == (WHOLE, Shard(0), Shard(0)):
            assert result.placements == (Shard(1),)


def gated_mlps(mesh):
    """Divided by tokens or by hidden columns, only the last sum of a gradient is still to come."""
    shapes = (5, 7), (3, 7), (3, 7), (4, 3)
    tensors = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    expected = torch_gemm.gated_mlp(*tensors)
    gradients = torch.autograd.grad(expected.square().sum(), tensors)
    for placements, of_gradients in [
        ((Shard(0), WHOLE, WHOLE, WHOLE), (Shard(0), Partial(), Partial(), Partial())),
        ((WHOLE, Shard(0), Shard(0), Shard(1)), (Partial(), Shard(0), Shard(0), Shard(1))),
    ]:
        inputs = spread(mesh, tensors, placements)
        result = whole(torch_gemm.gated_mlp(*inputs))
        actual = torch.autograd.grad(result.square().sum(), inputs)
        assert_close([result, *map(whole, actual)], [expected, *gradients])
        assert tuple(gradient.placements[0] for gradient in actual) == of_gradients


def compare_with_one_process(parallelise, splits_batch):
    """Once with our layers, and once with PyTorch's under routing."""
    for routed in (False, True):
        plain = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.GELU(), torch.nn.Linear(8, 4))
        model = copy.deepcopy(plain)
        if not routed:
            model[0] = torch_gemm.nn.Linear(6, 8, activation="gelu")
            model[1] = torch.nn.Identity()
            model[2] = torch_gemm.nn.Linear(8, 4)
            model.load_state_dict(plain.state_dict())
        x = torch.randn(4, 3, 6)
        plain(x).square().mean().backward()

        model = parallelise(model)
        torch_gemm.routing_report(reset=True)
        with torch_gemm.enabled(routed, force=True):
            model(x.chunk(RANKS)[dist.get_rank()] if splits_batch else x).square().mean().backward()
        assert bool(torch_gemm.routing_report().routed) == routed
        assert_close(
            [whole(weight.grad) for weight in model.parameters()],
            [weight.grad for weight in plain.parameters()],
        )


def ddp(mesh):
    compare_with_one_process(torch.nn.parallel.DistributedDataParallel, splits_batch=True)


def fsdp2(mesh):
    compare_with_one_process(lambda model: fully_shard(model, mesh=mesh), splits_batch=True)


def column_then_row_parallel(mesh):
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    compare_with_one_process(lambda m: parallelize_module(m, mesh, plan), splits_batch=False)


def a_sharded_layer_runs_our_operator(mesh):
    layer = parallelize_module(torch_gemm.nn.Linear(6, 8), mesh, ColwiseParallel())
    x = distribute_tensor(torch.randn(4, 6), mesh, [WHOLE])
    assert layer.forward(x).grad_fn.name() == "MygemmBackward"  # A hook would add its own node.


def compare_optimized(parallelise, mlps, losses):
    """`mlps` and `losses` count those that stay fused, in a language model of two layers."""
    if importlib.util.find_spec("transformers") is None:
        return
    from tests.optimize.models import assert_same, fuses, make_pair, tokens

    model, plain = make_pair("llama")
    ids = tokens()[:RANKS]
    plain(ids, labels=ids).loss.backward()
    model, ids = parallelise(model), ids[dist.get_rank(), None]
    with fuses(mlps, losses):
        loss = model(ids, labels=ids).loss
    loss.backward()
    assert_same([whole(p.grad) for p in model.parameters()], [p.grad for p in plain.parameters()])


def optimized_under_ddp(mesh):
    for options in ({}, {"find_unused_parameters": True}):
        ddp = functools.partial(torch.nn.parallel.DistributedDataParallel, **options)
        compare_optimized(ddp, mlps=2, losses=1)


def optimized_under_fsdp2(mesh):
    def shard(names, model):
        for name in names:
            fully_shard(model.get_submodule(name), mesh=mesh)
        return fully_shard(model, mesh=mesh)

    for names, mlps, losses in [
        ((), 2, 1),
        (("model.layers.0", "model.layers.1.mlp", "model.layers.1"), 2, 1),
        (("model.layers.0.mlp.up_proj", "lm_head"), 1, 0),
    ]:
        compare_optimized(functools.partial(shard, names), mlps, losses)


def in_fp8_under_ddp_and_fsdp2(mesh):
    """Blocks of tokens end with a rank's batch, so one process must take the batches in turn."""
    if importlib.util.find_spec("transformers") is None:
        return
    from benchmarks.fp8.curves import every_layer_in_fp8
    from tests.optimize.models import LAYERS, assert_same, tokens
    from tests.optimize.test_fp8 import FAMILIES, in_fp8, make_pair

    def shard(model):
        for layer in model.model.layers:
            fully_shard(layer, mesh=mesh)
        return fully_shard(model, mesh=mesh)

    to_fp8 = functools.partial(torch_gemm.optimize, fp8=True)
    orders = ((to_fp8, torch.nn.parallel.DistributedDataParallel), (to_fp8, shard), (shard, to_fp8))
    for family, (first, second) in itertools.product(("llama", "mixtral"), orders):
        with every_layer_in_fp8():
            alone, plain = make_pair(family)
            batches = tokens()[:RANKS, None]
            for ids in batches:
                (alone(ids, labels=ids).loss / RANKS).backward()
            model, ids = second(first(plain)), batches[dist.get_rank()]
            with in_fp8(*FAMILIES[family], times=LAYERS):
                model(ids, labels=ids).loss.backward()
        assert_same(
            [whole(p.grad) for p in model.parameters()], [p.grad for p in alone.parameters()]
        )


SCENARIOS = (
    products,
    products_with_c,
    matching_shards_stay_where_they_are,
    integers_and_wider_results,
    activations,
    scaled_products,
    symmetric_products,
    gated_layers,
    gated_mlps,
    ddp,
    fsdp2,
    column_then_row_parallel,
    a_sharded_layer_runs_our_operator,
    optimized_under_ddp,
    optimized_under_fsdp2,
    in_fp8_under_ddp_and_fsdp2,
)


def main(rank, rendezvous):
    torch.set_num_threads(1)
    torch_gemm._routing._cpu_too = True
    dist.init_process_group(
        "gloo",
        init_method=rendezvous.as_uri(),
        rank=rank,
        world_size=RANKS,
        timeout=datetime.timedelta(seconds=120),
    )
    mesh = init_device_mesh("cpu", (RANKS,))
    for scenario in SCENARIOS:
        torch.manual_seed(0)
        scenario(mesh)
    dist.destroy_process_group()
    print("Every scenario passed")


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
