"""Every plan of grouped_mm, with each of M, N and K cut into groups."""

import itertools
from random import Random

import pytest
import torch

import torch_gemm

from . import progress
from .checker import Checker, describe_case, locate, mismatch
from .groups import (
    CUTS,
    cut_axes,
    exact_grouped,
    grouped_operands,
    offsets_of,
    on_device,
    spans,
)
from .memory import soil
from .operands import (
    BF16,
    FP16,
    FP32,
    ORDERS,
    Format,
    arrange,
    lay_out,
    ones,
    pair,
    random_values,
    small_integers,
    strided,
)
from .plans import (
    GROUPED_VARIANTS,
    cover,
    each_variant_and_kind,
    every_plan,
    multiply,
    repeats,
    replayable,
    variant,
)
from .test_limits import require_memory

each_cut = pytest.mark.parametrize("cut", CUTS)
each_order = pytest.mark.parametrize("orders", ORDERS)
#: The layouts of a linear layer's forward product, of its transpose and of its weights' gradient.
USUAL_ORDERS = {"m": "nt", "n": "nt", "k": "tn"}

RAGGED = (70, 0, 1, 300, 129, 7)
#: The two sizes that are not cut. With the first, Hopper's kernel can store its rows by TMA.
ALIGNED, ODD = (136, 72), (67, 35)


def product(cut, sizes, others, device, dtype=torch.bfloat16, orders=None, values=small_integers):
    """A, B, the offsets and a bias. Some of the cut axis is left over, up to a multiple of 8."""
    extent = sum(sizes) // 8 * 8 + 8
    a, b, bias = grouped_operands(cut, len(sizes), extent, others, dtype, device, values)
    return *arrange(a, b, orders or USUAL_ORDERS[cut]), offsets_of(sizes), bias


def check(checker, a, b, offsets, bias=None, select=list, **options):
    expected = exact_grouped(a, b, offsets, bias, options.get("out_dtype"))
    offs = strided(on_device(offsets, a.device), (1,), offset=1)
    checker.check(a, b, expected, select=select, c=bias, offs=offs, **options)


@pytest.mark.parametrize(
    "number_format",
    [
        BF16,
        FP16,
        FP32,
        Format(torch.float64),
        Format(torch.bfloat16, torch.float32),
        Format(torch.float16, torch.float32),
        Format(torch.float32, precision="tf32"),
    ],
    ids=str,
)
@each_cut
def test_every_plan(device, cut, number_format):
    with Checker(None) as checker:
        for orders, others in itertools.product(ORDERS, (ALIGNED, ODD)):
            a, b, offsets, bias = product(cut, RAGGED, others, device, number_format.dtype, orders)
            for addend in (None, bias.to(number_format.result_dtype)):
                check(checker, a, b, offsets, addend, **number_format.options)


@each_cut
def test_other_sizes(device, cut):
    with Checker(None) as checker:
        for others in ((1, 1), (8, 8), (1, 264), (264, 1), (264, 520), (392, 200), (24, 0), (0, 8)):
            check(checker, *product(cut, RAGGED, others, device))
        for sizes in ((1,), (0, 1, 0, 0, 2, 1), (3, 8, 5, 16)):  # A few tokens.
            check(checker, *product(cut, sizes, (264, 520), device)[:3])


@each_order
@each_cut
def test_odd_strides_and_addresses(device, cut, orders):
    offsets = offsets_of(RAGGED)
    a, b, bias = grouped_operands(cut, len(RAGGED), offsets[-1], ALIGNED, torch.bfloat16, device)
    tidy, untidy = ("aligned", 0), (("dense", 0), ("odd", 0), ("aligned", 1), ("aligned", 4))
    with Checker(None) as checker:
        for layout in untidy:
            for of_a, of_b in ((layout, tidy), (tidy, layout)):
                operands = lay_out(a, orders[0], *of_a), lay_out(b, orders[1], *of_b)
                check(checker, *operands, offsets)
            check(checker, *arrange(a, b, orders), offsets, lay_out(bias, orders[0], *layout))


@each_cut
def test_steps_and_repeats(device, cut):
    def stepped(tensor):
        return strided(tensor, [2 * stride for stride in tensor.contiguous().stride()])

    def repeated(tensor):
        return tensor[:1].expand_as(tensor)

    a, b, offsets, bias = product(cut, RAGGED, ALIGNED, device)
    with Checker(None) as checker:
        for view in (stepped, repeated):
            check(checker, view(a), b, offsets)
            check(checker, a, view(b), offsets, view(bias))


@each_cut
def test_group_sizes_round_the_tiles(device, cut):
    sizes = [tile + step for tile in (16, 32, 64, 128, 192, 256, 384, 512) for step in (-1, 0, 1)]
    with Checker(None) as checker:
        for order in (sizes, sizes[::-1], [64, 128, 256, 16, 48, 512], range(41)):
            a, b, offsets, bias = product(cut, order, (72, 136), device)
            check(checker, a, b, offsets)
            check(checker, a, b, offsets, bias)


@pytest.mark.parametrize("groups", [1, 31, 32, 33, 3000])
@each_cut
def test_numbers_of_groups(device, cut, groups):
    sizes = Random(groups).choices((0, 1, 2, 9, 140), (40, 20, 20, 19, 1), k=groups - 1)
    a, b, offsets, bias = product(cut, [*sizes, 150], (24, 16), device)
    with Checker(None) as checker:
        check(checker, a, b, offsets, bias)
        if groups < 100:
            check(checker, a, b, offsets)


@each_cut
def test_empty_groups(device, cut):
    with Checker(None) as checker:
        for sizes in ((0, 5, 0, 0, 300), (300, 0, 0), (0, 0, 0), (), (0,) * 70 + (9,) + (0,) * 70):
            a, b, offsets, bias = product(cut, sizes, ALIGNED, device)
            check(checker, a, b, offsets)
            check(checker, a, b, offsets, bias)
        a, b, bias = grouped_operands(cut, 3, 0, ALIGNED, torch.bfloat16, device)
        check(checker, a, b, [0, 0, 0], bias)


@each_order
@each_cut
def test_nan_past_the_last_offset(device, cut, orders):
    a, b, _, bias = product(cut, (200, 200, 300), ALIGNED, device, orders=orders)
    with Checker(None) as checker:
        for offsets in ([100, 300, 701], [64, 128, 256], [5, 5, 77], [0, 0, 0]):
            for operand in cut_axes(cut, a, b):
                operand[offsets[-1] :] = torch.nan
            check(checker, a, b, offsets)
            check(checker, a, b, offsets, bias)


@each_cut
def test_gradients_past_the_last_offset_and_of_empty_groups(device, cut):
    a, b, offsets, _ = product(cut, (0, 5, 0, 0, 300), ALIGNED, device)
    for operand in cut_axes(cut, a, b):
        operand[offsets[-1] :] = torch.nan
    leaves = a.requires_grad_(), b.requires_grad_()
    result = torch_gemm.grouped_mm(a, b, on_device(offsets, device))
    grad = small_integers(result.shape, a.dtype, device)
    if cut != "k":
        (grad if cut == "m" else grad.T)[offsets[-1] :] = torch.nan
    soil(device, a.nbytes, b.nbytes)
    gradients = torch.autograd.grad(result, leaves, grad)
    a, b = a.detach(), b.detach()
    for gradient, factors in zip(gradients, ((grad, b.mT), (a.mT, grad)), strict=True):
        assert mismatch(gradient.contiguous(), exact_grouped(*factors, offsets), a.dtype) is None


@each_order
@each_cut
def test_a_neighbours_nan(device, cut, orders):
    a, b, offsets, _ = product(cut, (37, 70, 5, 141, 3, 60), ALIGNED, device, orders=orders)
    for group in (1, 4):
        for operand in cut_axes(cut, a, b):
            operand[spans(offsets, offsets[-1])[group]] = torch.nan
        if cut != "k":
            (b if cut == "m" else a)[group] = torch.nan
    offs, marker = on_device(offsets, device), 0.5  # No sum of integers.
    expected = exact_grouped(a, b, offsets).nan_to_num(marker)
    with Checker(None) as checker:
        for plan in checker.plans(a, b, list, offs=offs):
            progress.announce(f"{plan.name} beside NaN")
            result = multiply(a, b, plan.name, offs=offs).nan_to_num(marker)
            checker.note(describe_case(a, b), plan.name, mismatch(result, expected, a.dtype))


def test_what_bad_offsets_mean():
    ends = [span.stop for span in spans([-5, 40, 10, 90, 700, 20], 100)]
    assert ends == [0, 40, 40, 90, 100, 100]


@each_cut
def test_offsets_that_the_host_cannot_check(device, cut):
    least, most = -(2**31), 2**31 - 1
    with Checker(None) as checker:
        for offsets in (
            [300, 200, 100, 0],
            [100, 30, 250, 249, 390],
            [-1, -200, 70, least, 210],
            [least, -7],
            [130, 409, 10**6, 50],
            [most, least, most],
            [17, most - 1, most],
            [350, *range(5, 400, 5)],  # The largest so far must outlast a warp's 32 offsets.
        ):
            a, b, bias = grouped_operands(cut, len(offsets), 408, ALIGNED, torch.bfloat16, device)
            check(checker, *arrange(a, b, USUAL_ORDERS[cut]), offsets, bias)


@each_cut
def test_a_graph_follows_new_offsets(device, cut):
    a, b, offsets, bias = product(cut, (100, 100, 100, 100), ALIGNED, device)
    offs = on_device(offsets, device)
    with Checker(None) as checker:
        plans = checker.plans(a, b, list, offs=offs)

        def run_all():
            # The offsets are then the last kernel's result, which a product must wait for.
            return [multiply(a, b, plan.name, bias, offs=offs + 0) for plan in plans]

        replay = replayable(run_all, device)
        for offsets in ([1, 2, 3, 408], [0, 0, 130, 130], [400, 7, -1, 999], [0, 0, 0, 0]):
            offs.copy_(on_device(offsets, device))
            expected = exact_grouped(a, b, offsets, bias)
            for plan, result in zip(plans, replay(), strict=True):
                checker.note(str(offsets), plan.name, mismatch(result, expected, a.dtype))


@pytest.mark.parametrize("steps", [1, 3, 7])
@each_cut
def test_races_among_thousands_of_tiles(device, cut, steps):
    """A block has many jobs, of `steps` stages or so. The host never waits between calls."""
    groups, width = (96, 1032) if device == "cuda" else (5, 24)
    random = Random(steps)
    if cut == "k":
        sizes, others = (
            [random.randrange(128 * steps) for _ in range(groups)],
            (width // 2 + 4, width),
        )
    else:
        sizes, others = [random.randrange(600) for _ in range(groups)], (width, 64 * steps)
    sizes[1::7] = [0] * len(sizes[1::7])
    a, b, offsets, bias = product(cut, sizes, others, device)
    offs, bias = on_device(offsets, device), bias if steps == 3 else None
    expected = exact_grouped(a, b, offsets, bias)
    with Checker(None) as checker:
        for plan in checker.plans(a, b, list, offs=offs):
            progress.announce(f"{plan.name}, repeated")
            ever_wrong = torch.zeros_like(expected, dtype=torch.bool)
            for _ in range(repeats(plan, 10, seconds=0.002)):
                result = multiply(a, b, plan.name, bias, offs=offs)
                ever_wrong |= result != expected
                result.fill_(torch.nan)  # A later call gets this memory.
            fault = locate(ever_wrong) if ever_wrong.any() else None
            checker.note(describe_case(a, b), plan.name, fault)


@pytest.mark.gpu
def test_every_grouped_variant_is_reached():
    reached = set()
    for cut, orders, sizes in itertools.product(CUTS, ORDERS, (RAGGED, (1, 2))):
        a, b, offsets, _ = product(cut, sizes, ALIGNED, "cuda", orders=orders)
        reached |= set(map(variant, every_plan(a, b, None, offs=on_device(offsets, "cuda"))))
    if not every_plan(*pair((256, 256, 256), torch.bfloat16, "cuda"), "wgmma"):
        pytest.skip("this GPU or build lacks wgmma")
    assert {name for name in reached if name.startswith("wgmma")} == GROUPED_VARIANTS


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("others", [(264, 1032), (67, 333)], ids=str)
@each_cut
def test_in_batch_invariant_mode_a_row_keeps_its_bits(device, cut, others, dtype):
    """The third group again, alone and with other neighbours; where K is not cut, also its end."""
    values = random_values if device == "cuda" else small_integers  # A CPU promises nothing.
    a, b, offsets, _ = product(cut, (70, 3, 300, 129), others, device, dtype, values=values)

    def part(start, groups):
        """The operands from this place of the cut axis to the third group's end."""
        along = slice(start, offsets[2])
        return {
            "m": lambda: (a[along], b[groups]),
            "n": lambda: (a[groups], b[:, along]),
            "k": lambda: (a[:, along], b[along]),
        }[cut]()

    with torch_gemm.batch_invariant(), Checker(None) as checker:
        whole = multiply(a, b, None, offs=on_device(offsets, device))
        for count, groups in itertools.product((300, 129, 20, 1), (slice(2, 3), slice(0, 4))):
            if cut == "k" and count != 300:
                continue
            ends = [0, 0, count, count][groups]
            along = slice(offsets[2] - count, offsets[2])
            if cut == "k":
                expected = torch.zeros_like(whole)
                expected[2] = whole[2]
                expected = expected[groups]
            else:
                expected = whole[along] if cut == "m" else whole[:, along]
            options = {"select": each_variant_and_kind, "offs": on_device(ends, device)}
            checker.check(*part(along.start, groups), expected, **options)


@pytest.mark.gpu
def test_a_product_is_one_launch_with_no_scratch_and_no_wait():
    calls = []
    for cut, others, dtype in itertools.product(CUTS, (ALIGNED, ODD), (BF16.dtype, FP32.dtype)):
        a, b, offsets, bias = product(cut, RAGGED, others, "cuda", dtype)
        offs = on_device(offsets, "cuda")
        for plan in every_plan(a, b, None, offs=offs):
            assert plan.scratch_bytes == 0, plan.name
            calls.append((a, b, plan.name, bias, offs))
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for *arguments, offs in calls:
            multiply(*arguments, offs=offs)
        torch.cuda.synchronize()
    # Copies to the host, which a wait for the offsets would need, are among these too.
    names = [x.name for x in profile.events() if x.device_type == torch.autograd.DeviceType.CUDA]
    assert [name for name in names if "mygemm" not in name] == []
    assert len(names) == len(calls)


def each_family(plans):
    return cover(plans, lambda plan: plan.name.partition("_")[0])


def test_results_past_two_to_the_31(device):
    """The cuts take turns within a test, so that few workers hold gigabytes at once."""
    if device == "cuda":
        require_memory(6)
    side = 46400 if device == "cuda" else 240
    with Checker(None) as checker:
        for cut in CUTS:
            if cut == "k":
                extent, others, offsets = 16, (side // 2, side // 2), [1, 3, 6, 10, 15]
            else:
                extent, others, offsets = side, (side, 8), [side // 2 + 1, side - 40, side - 9]
            a, b, _ = grouped_operands(cut, len(offsets), extent, others, BF16.dtype, device, ones)
            offs, parts = on_device(offsets, device), spans([*offsets, extent], extent)
            if cut != "k":
                (b if cut == "m" else a).cumsum_(0)
            for plan in checker.plans(a, b, each_family, offs=offs):
                progress.announce(f"{plan.name} with {cut} cut")
                result = multiply(a, b, plan.name, offs=offs)
                # Group g is all g + 1, times K unless that is cut.
                if cut == "k":
                    groups, expected = result.unbind(), [1, 2, 3, 4, 5]
                else:
                    groups = [(result if cut == "m" else result.T)[part] for part in parts]
                    expected = [8, 16, 24, 0]
                found = [(group.amin().item(), group.amax().item()) for group in groups]
                is_right = found == [(value, value) for value in expected]
                checker.note(cut, plan.name, None if is_right else f"the groups span {found}")
                result.fill_(torch.nan)
                del result, groups


def test_operands_past_two_to_the_31(device):
    if device == "cuda":
        require_memory(6)
    far = 2**31 if device == "cuda" else 2**15
    memory = torch.full((far + far // 16,), torch.nan, dtype=torch.bfloat16, device=device)
    offsets = [70, 129, 131]
    with Checker(None) as checker:
        for cut, side, odd in itertools.product(CUTS, range(2), range(2)):
            operands = grouped_operands(cut, 3, 132, (24, 16), memory.dtype, device)[:2]
            operands = list(arrange(*operands, USUAL_ORDERS[cut]))
            near = operands[side]
            # Either the groups' matrices or the places along the cut axis lie far apart.
            if near.dim() == 3:
                strides = (far // 2 + 8 + odd, *near.stride()[1:])
            else:
                strides = [far // 128 + 8 + odd if size == 132 else 1 for size in near.shape]
            operands[side] = memory.as_strided(near.shape, strides).copy_(near)
            check(checker, *operands, offsets, select=each_variant_and_kind)
            operands[side].fill_(torch.nan)
