"""Products with quantised weights, bit for bit: every format, edge and plan, and aten's forms."""

import itertools

import pytest
import torch

import torch_gemm
from torch_gemm import quantized_linear

from . import progress
from .checker import mismatch
from .expert_layers import exact_layer, with_bad_indices
from .memory import soil
from .operands import lay_out, small_integers
from .plans import DECODING_FAMILIES, capture, replayable, skip_without
from .quantized_weights import (
    HALVES,
    SCHEMES,
    decoding_variants,
    exact_linear,
    forced,
    kernels_to_force,
    quantized_layer,
    random_weight,
)

each_scheme = pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
each_family = pytest.mark.parametrize(
    ("device", "family"),
    [
        pytest.param("cpu", None, id="cpu"),
        *(pytest.param("cuda", x, id=x, marks=pytest.mark.gpu) for x in DECODING_FAMILIES),
    ],
)
ROWS = (0, 1, 2, 7, 8, 9, 16, 17, 33, 64, 65, 129, 257, 1000, 5000)
#: (N, K): tiny, ragged in both, ragged only in a tile, and whole tiles.
SHAPES = ((1, 1), (77, 203), (264, 1064), (384, 2048))


class Faults:
    """Compares on the device, and waits for it once, at the end."""

    def __init__(self):
        self.cases = []

    def __enter__(self):
        return self

    def note(self, case, result, expected):
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype), case
        self.cases.append((case, result, expected, (result != expected).any()))

    def __exit__(self, error, *details):
        if error is None:
            flags = torch.stack([wrong for *_, wrong in self.cases]).tolist()
            wrong = list(itertools.compress(self.cases, flags))
            lines = [f"{case}: {mismatch(x, y, y.dtype)}" for case, x, y, _ in wrong[:8]]
            assert not wrong, "\n".join([f"{len(wrong)} of {len(flags)} are wrong", *lines])


def skip_on_other_gpus(family):
    if family is not None:
        skip_without(family)


def assert_each_variant_ran(kernels, scheme, family):
    assert family in kernels
    assert {str(kernel).partition("+")[0] for kernel in kernels} >= {
        *decoding_variants(scheme, family)
    }


@pytest.mark.parametrize("family", ["mma", "wgmma"])
def test_each_width_has_variants_in_both_families(family):
    assert family in DECODING_FAMILIES
    assert all(decoding_variants(scheme, family) for scheme in SCHEMES.values())


@each_scheme
def test_any_size_with_and_without_a_bias(device, scheme):
    rows, shapes = (ROWS, SHAPES) if device == "cuda" else (ROWS[:3], SHAPES[:2])
    with Faults() as faults:
        for dtype, (n, k) in itertools.product(HALVES, shapes):
            weight, values = random_weight(scheme, (n, k), dtype, device)
            x, bias = (small_integers(size, dtype, device) for size in ((rows[-1], k), (n,)))
            addends = (None, bias) if dtype == torch.bfloat16 else (bias, None)
            expected = [exact_linear(x, values, addend) for addend in addends]
            for i, m in enumerate(rows):
                progress.announce(case := f"{dtype} {m}x{n}x{k}")
                soil(device, 2 * m * n)
                faults.note(
                    case, quantized_linear(x[:m], weight, addends[i % 2]), expected[i % 2][:m]
                )


@each_scheme
def test_x_and_the_bias_may_lie_anywhere(device, scheme):
    """They are cut from NaN, so a read past K spoils the result, though the weight there is 0."""
    with Faults() as faults:
        for m, k, ordered in ((3, 200, False), (70, 203, False), (19, 264, True)):
            weight, values = random_weight(scheme, (40, k), torch.bfloat16, device, ordered=ordered)
            x, bias = (small_integers(size, weight.dtype, device) for size in ((m, k), (80,)))
            expected = exact_linear(x, values, bias[1::2])
            for layout in (
                ("n", "aligned", 0),
                ("n", "odd", 0),
                ("n", "dense", 1),
                ("t", "aligned", 0),
            ):
                result = quantized_linear(lay_out(x, *layout), weight, bias[1::2])
                faults.note(f"{m}x40x{k} {layout}", result, expected)


@each_family
def test_every_code_is_rounded_as_dequantize_rounds_it(device, family):
    """Rows of the identity pick out the weights, whose scales here are no powers of two."""
    skip_on_other_gpus(family)
    with Faults() as faults:
        for (name, scheme), dtype in itertools.product(SCHEMES.items(), HALVES):
            weight, values = random_weight(scheme, (72, 256), dtype, device, exact=False)
            identity = torch.eye(256, dtype=dtype, device=device)
            for rows in (16, 256):
                parts = [quantized_linear(x, weight, kernel=family) for x in identity.split(rows)]
                faults.note(f"{name} {dtype} by {rows}", torch.cat(parts), values.T)


@each_family
@each_scheme
def test_every_plan(device, family, scheme):
    skip_on_other_gpus(family)
    ran = set()
    with Faults() as faults:
        for dtype, (m, n, k) in zip(
            HALVES * 2, ((5, 264, 4168), (150, 520, 2120), (300, 141, 1160)), strict=False
        ):
            weight, values = random_weight(scheme, (n, k), dtype, device)
            x, bias = (small_integers(size, dtype, device) for size in ((m, k), (n,)))
            expected = exact_linear(x, values, bias)
            for kernel in kernels_to_force(weight, family):
                progress.announce(case := f"{kernel} on {dtype} {m}x{n}x{k}")
                if (result := forced(x, weight, bias, kernel)) is not None:
                    faults.note(case, result, expected)
                    ran.add(kernel)
    assert_each_variant_ran(ran, scheme, family)
    assert family != "wgmma" or any("+" in kernel for kernel in ran)


@each_family
def test_each_format_and_variant_runs(device, family):
    """For sanitize.py. Only our kernels run on the GPU, and the host reads their results."""
    skip_on_other_gpus(family)
    for number, (name, scheme) in enumerate(SCHEMES.items()):
        dtype, seen, ran = HALVES[number % 2], set(), set()
        for m, n, k in ((3, 77, 1160), (70, 136, 1099)):
            weight, values = random_weight(scheme, (n, k), dtype, "cpu")
            x, bias = (small_integers(size, dtype, "cpu") for size in ((m, k), (n,)))
            expected = exact_linear(x, values, bias)
            x, weight, bias = x.to(device), weight.to(device), bias.to(device)
            assert torch.equal(weight.dequantize().cpu(), values), name
            for kernel in kernels_to_force(weight, family):
                features = {(m, part) for part in str(kernel).split("+")}
                if features <= seen or (result := forced(x, weight, bias, kernel)) is None:
                    continue
                seen |= features
                ran.add(kernel)
                assert mismatch(result.cpu(), expected, dtype) is None, (name, kernel, m)
        assert_each_variant_ran(ran, scheme, family)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", id="wgmma", marks=pytest.mark.gpu)])
def test_the_expert_layer_runs_in_each_format(device):
    """sanitize.py selects it under the name of the family that multiplies."""
    for number, (name, scheme) in enumerate(SCHEMES.items()):
        for sizes in ((1, 256, 128, 5, 3), (150, 136, 72, 5, 3)):
            dense = exact_layer(sizes, HALVES[number % 2], "cpu", True, interleaved=number % 3 == 0)
            dense = with_bad_indices(dense) if sizes[0] > 1 else dense
            layer, expected = quantized_layer(dense, scheme, device=device)
            progress.announce(case := f"experts in {name}, {sizes}")
            assert mismatch(layer.forward().cpu(), expected["result"], layer.x.dtype) is None, case


@each_scheme
def test_a_graph_follows_its_inputs(device, scheme):
    weight, values = random_weight(scheme, (136, 2048), torch.bfloat16, device, ordered=True)
    x = small_integers((600, 2048), weight.dtype, device)
    replay = replayable(lambda: [quantized_linear(x[:m], weight) for m in (1, 40, 600)], device)
    x.neg_()
    for result in replay():
        assert torch.equal(result, exact_linear(x[: len(result)], values))


@pytest.mark.gpu
def test_experts_are_captured_with_no_warm_up_and_follow_the_router():
    dense = exact_layer((9, 128, 64, 6, 2), torch.bfloat16, "cpu", True)
    layer, expected = quantized_layer(dense, SCHEMES["mxfp4"], device="cuda")
    index = torch.zeros_like(layer.index)
    graph, result = capture(layer.replace(index=index).forward)
    index.copy_(layer.index)
    graph.replay()
    assert torch.equal(result.cpu(), expected["result"])


@pytest.mark.gpu
@each_scheme
def test_a_row_keeps_its_bits_in_batch_invariant_mode(scheme):
    with Faults() as faults, torch_gemm.batch_invariant():
        for n, k in ((264, 4168), (4096, 1024)):
            weight, _ = random_weight(scheme, (n, k), torch.bfloat16, "cuda", exact=False)
            x = torch.randn(ROWS[-1], k, dtype=weight.dtype, device="cuda") / 64
            whole = quantized_linear(x, weight)
            for m in ROWS[1:-1]:
                faults.note(f"{m}x{n}x{k}", quantized_linear(x[-m:], weight), whole[-m:])


def routed(operator, *arguments):
    torch_gemm.routing_report(reset=True)
    with torch_gemm.enabled(force=True):
        result = operator(*arguments)
    assert torch_gemm.routing_report(reset=True).routed
    return result


@pytest.mark.gpu
@pytest.mark.parametrize("group_size", [32, 64, 128, 256])
def test_routed_weight_int4pack_mm(group_size):
    with Faults() as faults:
        for n, k in ((256, 1024), (72, 2048)):
            codes = torch.randint(16, (n, k), dtype=torch.uint8, device="cuda")
            scales = torch.exp2(
                torch.randint(-2, 1, (n, k // group_size, 1), device="cuda").float()
            )
            offsets = torch.randint_like(scales, -4, 5) / 4
            values = ((codes.view(n, -1, group_size) - 8.0) * scales + offsets).view(n, k)
            packed = torch._convert_weight_to_int4pack(codes[:, ::2] << 4 | codes[:, 1::2], 8)
            both = torch.cat((scales, offsets), 2).transpose(0, 1).contiguous().bfloat16()
            for m in (1, 16, 100, 1000):
                x = small_integers((m, k), torch.bfloat16, "cuda")
                result = routed(torch._weight_int4pack_mm, x, packed, group_size, both)
                faults.note(f"{m}x{n}x{k}", result, exact_linear(x, values))
                faults.note(
                    "as aten's", result, torch._weight_int4pack_mm(x, packed, group_size, both)
                )


@pytest.mark.gpu
def test_our_layout_is_pytorchs():
    codes = torch.randint(16, (32, 256), dtype=torch.uint8, device="cuda")
    groups = torch.ones(32, 1, device="cuda")
    data, _ = torch.ops.mygemm._pack_quantized(codes, groups, groups, "int4", 0, torch.bfloat16)
    theirs = torch._convert_weight_to_int4pack(codes[:, ::2] << 4 | codes[:, 1::2], 8)
    assert torch.equal(data, theirs)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_routed_weight_int8pack_mm(dtype):
    with Faults() as faults:
        for m, (n, k) in itertools.product((1, 16, 300), ((256, 1024), (77, 208))):
            codes = torch.randint(-128, 128, (n, k), dtype=torch.int8, device="cuda")
            scales = torch.exp2(torch.randint(-4, -1, (n,), device="cuda").to(dtype))
            x = small_integers((m, k), dtype, "cuda")
            result = routed(torch._weight_int8pack_mm, x, codes, scales)
            faults.note(f"{m}x{n}x{k}", result, exact_linear(x, codes * scales[:, None]))
            faults.note("as aten's", result, torch._weight_int8pack_mm(x, codes, scales))


@pytest.mark.gpu
def test_torchaos_int4_is_routed():
    quantization = pytest.importorskip("torchao.quantization")
    model = torch.nn.Sequential(torch.nn.Linear(1280, 512)).to("cuda", torch.bfloat16)
    config = quantization.Int4WeightOnlyConfig(
        int4_packing_format="tile_packed_to_4d", set_inductor_config=False
    )
    quantization.quantize_(model, config)
    x = torch.randn(2, 16, 1280, dtype=torch.bfloat16, device="cuda")
    with torch.no_grad():
        torch.testing.assert_close(routed(model, x), model(x), rtol=2**-6, atol=2**-6)
