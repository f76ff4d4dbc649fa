"""Each form of aten's products does under routing just what it does without."""

import warnings

import pytest
import torch

import torch_gemm

from .operator_cases import assert_equal, freed, routed_calls, small_integers

M, N, K, BATCH = 32, 96, 64, 3  # cuBLAS takes int8 in few sizes.
SHAPES = {
    "mm": [(M, K), (K, N)],
    "bmm": [(BATCH, M, K), (BATCH, K, N)],
    "mv": [(M, K), (K,)],
    "dot": [(K,), (K,)],
    "vdot": [(K,), (K,)],
    "addmm": [(M, N), (M, K), (K, N)],
    "baddbmm": [(BATCH, M, N), (BATCH, M, K), (BATCH, K, N)],
    "addmv": [(M,), (M, K), (K,)],
    "_addmm_activation": [(N,), (M, K), (K, N)],
    "_int_mm": [(M, K), (K, N)],
}
SUMS = ["addmm", "baddbmm", "addmv"]
each_form = pytest.mark.parametrize("name", SHAPES)


def inputs(name, device, dtype=torch.float32):
    dtype = torch.int8 if name == "_int_mm" else dtype
    return [small_integers(shape, dtype, device) for shape in SHAPES[name]]


def outcome(function):
    """What the function returns or raises, and the first lines of its warnings."""
    torch.manual_seed(0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function()
        except (RuntimeError, IndexError, TypeError, ValueError) as error:
            result = f"{type(error).__name__}: {str(error).splitlines()[0]}"
    return result, [str(warning.message).split("(Triggered")[0] for warning in caught]


def assert_unchanged(function, *, is_routed=None):
    """Compares `function`, which makes its own inputs, with routing and without."""
    expected, expected_warnings = outcome(function)
    routed_calls()
    with torch_gemm.enabled(force=True):
        actual, actual_warnings = outcome(function)
    if isinstance(expected, str) or isinstance(actual, str):
        assert str(actual) == str(expected)
        assert not is_routed
        return
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_stride=True)
    assert actual_warnings == expected_warnings
    if is_routed is not None:
        assert routed_calls() == is_routed


@each_form
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_the_plain_form(routed, name, dtype):
    options = {"beta": 3, "alpha": -2} if "add" in name else {}
    assert_unchanged(
        lambda: getattr(torch, name)(*inputs(name, routed, dtype), **options), is_routed=True
    )


DESTINATIONS = {
    "contiguous": lambda like: torch.full_like(like, 7),
    "reversed": lambda like: like.new_zeros(like.shape[::-1]).permute(*range(like.dim())[::-1]),
    "padded": lambda like: like.new_zeros(*like.shape[:-1], like.shape[-1] + 3)[..., 1:-2],
    "stepped": lambda like: like.new_zeros(*like.shape, 2)[..., 1],
    "empty": lambda like: like.new_empty(0),
    "too_small": lambda like: like.new_zeros(2),
    "expanded": lambda like: like.new_zeros(1, like.shape[-1]).expand(*like.shape[:-1], -1),
    "other_dtype": lambda like: like.to(torch.complex128),
}


@pytest.mark.parametrize("name", [name for name in SHAPES if not name.endswith("dot")])
@pytest.mark.parametrize("destination", DESTINATIONS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_out(routed, name, destination, dtype):
    like = getattr(torch, name)(*inputs(name, routed, dtype))

    def function():
        out = DESTINATIONS[destination](like)
        assert getattr(torch, name)(*inputs(name, routed, dtype), out=out) is out
        return out, out if out._base is None else out._base, out._version

    is_valid = destination not in ("expanded", "other_dtype")
    is_routed = destination == "contiguous" or (is_valid and name != "_int_mm")
    assert_unchanged(function, is_routed=is_routed or None)


@pytest.mark.parametrize("name", SUMS)
@pytest.mark.parametrize("destination", ["contiguous", "reversed", "padded", "stepped"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex64])
def test_in_place(routed, name, destination, dtype):
    def function():
        c, a, b = inputs(name, routed, dtype)
        c = DESTINATIONS[destination](c).copy_(c)
        assert getattr(c, name + "_")(a, b, beta=3, alpha=-2) is c
        return c, c if c._base is None else c._base, c._version

    assert_unchanged(function, is_routed=True)


@pytest.mark.gpu
@pytest.mark.parametrize("destination", ["contiguous", "reversed", "padded", "stepped"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.complex64])
@pytest.mark.parametrize(("m", "n", "k"), [(1100, 1040, 520), (8, 2048, 2048), (128, 136, 8192)])
def test_in_place_on_the_fast_kernels(destination, dtype, m, n, k):
    c, a, b = (small_integers(shape, dtype, "cuda") for shape in [(m, n), (m, k), (k, n)])
    wide = torch.promote_types(dtype, torch.float64)
    expected = torch.addmm(c.to(wide), a.to(wide), b.to(wide), beta=3, alpha=-2).to(dtype)
    c = DESTINATIONS[destination](c).copy_(c)
    with torch_gemm.enabled(force=True):
        assert_equal(c.addmm_(a, b, beta=3, alpha=-2), expected)


@pytest.mark.parametrize("name", SUMS)
def test_in_place_does_not_broadcast(routed, name):
    _, a, b = inputs(name, routed)
    c = torch.ones(1, device=routed)
    assert_unchanged(lambda: getattr(c.clone(), name + "_")(a, b), is_routed=False)


@pytest.mark.parametrize("name", SUMS)
def test_beta_of_zero_hides_nan(routed, name):
    c, a, b = inputs(name, routed)
    assert_unchanged(lambda: getattr(torch, name)(c * torch.nan, a, b, beta=0), is_routed=True)


@pytest.mark.parametrize("name", ["mm", "bmm", "mv", *SUMS])
@pytest.mark.parametrize("view", [torch.conj, torch._neg_view])
def test_conjugate_and_negative_views(routed, name, view):
    for viewed in range(len(SHAPES[name])):

        def function(viewed=viewed):
            tensors = inputs(name, routed, torch.complex64)
            tensors[viewed] = view(tensors[viewed])
            return getattr(torch, name)(*tensors)

        assert_unchanged(function, is_routed=True)


@pytest.mark.parametrize("name", ["dot", "vdot"])
@pytest.mark.parametrize("conjugated", [(), (0,), (1,), (0, 1)])
def test_complex_dot_products(routed, name, conjugated):
    def function():
        tensors = inputs(name, routed, torch.complex64)
        tensors = [t.conj() if index in conjugated else t for index, t in enumerate(tensors)]
        return getattr(torch, name)(*tensors), getattr(torch, name)(*tensors, out=tensors[0][0] * 0)

    assert_unchanged(function, is_routed=2)


def test_addbmm_is_built_from_routed_products(routed):
    def function():
        c, a, b = inputs("baddbmm", routed)
        return torch.addbmm(c[0, 0], a, b, beta=3, alpha=-2)

    assert_unchanged(function, is_routed=BATCH)


@pytest.mark.parametrize("name", ["mm", "addmm", "bmm"])
def test_a_conjugate_out(routed, name):
    tensors = inputs(name, routed, torch.complex64)
    expected = getattr(torch, name)(*tensors)
    with torch_gemm.enabled(force=True):
        assert_equal(getattr(torch, name)(*tensors, out=expected.clone().conj()), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("invariant", [False, True])
def test_products_with_a_vector_ignore_tf32(switch, invariant):
    switch("fp32_precision", "tf32")
    identity = torch.eye(1024, device="cuda")
    vector = torch.arange(4097.0, 5121.0, device="cuda")  # Thirteen bits, of which tf32 keeps 11.
    routed_calls()
    with torch_gemm.enabled(force=True), torch_gemm.batch_invariant(invariant):
        assert_equal(torch.mv(identity, vector), vector)
        assert_equal(torch.dot(identity[0], vector), vector[0])
    assert routed_calls() == 2


def test_blocks_of_one_matrix(routed):
    """As in an LU factorisation: the three blocks interleave, but share no element."""

    def function():
        whole = small_integers((48, 48), torch.float32, routed)
        whole[16:, 16:].addmm_(whole[16:, :16], whole[:16, 16:], alpha=-1)
        return whole

    assert_unchanged(function, is_routed=True)
    with torch_gemm.enabled():
        function()
    (declined,) = torch_gemm.routing_report().declined
    assert "copied" in declined.reason


def test_an_out_that_is_an_operand_gets_the_right_answer(routed):
    a = small_integers((64, 64), torch.float32, routed)
    expected = a @ a
    with torch_gemm.enabled(force=True):
        assert_equal(torch.mm(a, a, out=a), expected)


FAULTS = {
    "rank": lambda tensor: tensor[None],
    "size": lambda tensor: tensor[..., 32:],
    "dtype": lambda tensor: tensor.double(),
    "mixed": lambda tensor: tensor.bfloat16(),
    "bool": lambda tensor: tensor.bool(),
    "device": lambda tensor: tensor.cpu(),
    "scalar": lambda tensor: tensor.flatten()[0],
}


@each_form
@pytest.mark.parametrize("fault", FAULTS)
def test_errors_are_atens(routed, name, fault):
    for faulty in range(len(SHAPES[name])):
        tensors = inputs(name, routed)
        tensors[faulty] = FAULTS[fault](tensors[faulty])
        assert_unchanged(lambda tensors=tensors: getattr(torch, name)(*tensors))


@pytest.mark.parametrize("faulty", range(3), ids=["a", "b", "out"])
def test_freed_storage_is_atens_error(routed, faulty):
    tensors = [*inputs("mm", routed), torch.zeros(M, N, device=routed)]
    tensors[faulty] = freed(tensors[faulty])
    a, b, out = tensors
    with torch_gemm.enabled(force=True), pytest.raises(RuntimeError, match="not allocated"):
        torch.mm(a, b, out=out)
    assert routed_calls() == 0


@pytest.mark.parametrize("dot", [torch.dot, torch.vdot])
def test_forward_mode_through_dot(routed, dot):
    """The operand without a tangent gets a zero tensor for one, which has no memory."""
    a, b = inputs("dot", routed)
    expected = dot(a, b), dot(b, b)
    with torch_gemm.enabled(force=True):
        assert_equal(torch.func.jvp(lambda a: dot(a, b), (a,), (b,)), expected)
    assert routed_calls() == 2


@pytest.mark.skipif(not hasattr(torch.Tensor, "refine_names"), reason="named tensors are gone")
@pytest.mark.filterwarnings("ignore:Named tensors")
@pytest.mark.parametrize("name", ["mm", "mv"])
def test_named_tensors_keep_their_names(routed, name):
    a, b = inputs(name, routed)
    with torch_gemm.enabled(force=True):
        result = getattr(torch, name)(a.refine_names("rows", None), b)
    assert result.names[0] == "rows" and routed_calls() == 0


@pytest.mark.parametrize("alpha", [1j, 1e300])
def test_a_factor_that_the_dtype_cannot_hold(routed, alpha):
    assert_unchanged(lambda: torch.addmm(*inputs("addmm", routed), alpha=alpha), is_routed=False)


@pytest.mark.parametrize("factor", ["alpha", "beta"])
def test_a_factor_that_addmv_cannot_hold(routed, factor):
    tensors = inputs("addmv", routed, torch.float16)
    assert_unchanged(lambda: torch.addmv(*tensors, **{factor: 1e5}), is_routed=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_addmm_activation_has_atens_gelu(routed, dtype):
    c, a, b = (tensor / 3 for tensor in inputs("_addmm_activation", routed, dtype))
    expected = torch._addmm_activation(c, a, b, use_gelu=True)
    with torch_gemm.enabled(force=True):
        torch.testing.assert_close(torch._addmm_activation(c, a, b, use_gelu=True), expected)
    assert routed_calls() == 1


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["mm", "bmm", "addmm", "baddbmm"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int8])
@pytest.mark.parametrize("out_dtype", [torch.float32, torch.bfloat16, torch.int32])
def test_out_dtype(name, dtype, out_dtype):
    def run(change_c=lambda c: c, **options):
        *c, a, b = inputs(name, "cuda", dtype)
        return getattr(torch, name)(*map(change_c, c), a, b, out_dtype=out_dtype, **options)

    is_valid = dtype.is_floating_point and out_dtype in (dtype, torch.float32)
    assert_unchanged(run, is_routed=is_valid)
    like = getattr(torch, name)(*inputs(name, "cuda")).to(out_dtype)
    assert_unchanged(lambda: run(out=like.clone()), is_routed=is_valid)
    for destination in ("reversed", "empty", "other_dtype"):
        assert_unchanged(lambda kind=destination: run(out=DESTINATIONS[kind](like)))
    for change_c in (torch.Tensor.float, torch.Tensor.half, lambda c: c.flatten()[:N]):
        assert_unchanged(lambda change_c=change_c: run(change_c))


@pytest.mark.gpu
@pytest.mark.parametrize("c_shape", [(), (N,), (M, 1), (M, N), (BATCH, 1, N)])
@pytest.mark.parametrize("c_dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("has_out", [False, True])
def test_baddbmm_with_out_dtype_broadcasts_c(c_shape, c_dtype, has_out):
    def function():
        _, a, b = inputs("baddbmm", "cuda", torch.bfloat16)
        c = small_integers(c_shape, c_dtype, "cuda")
        out = {"out": torch.zeros(BATCH, M, N, device="cuda")} if has_out else {}
        return torch.baddbmm(c, a, b, out_dtype=torch.float32, beta=3, **out)

    assert_unchanged(function, is_routed=True)


@pytest.mark.gpu
@pytest.mark.parametrize("destination", ["empty", "too_small"])
def test_addmm_with_out_dtype_resizes_out(destination):
    def function():
        out = DESTINATIONS[destination](torch.zeros(M, N, device="cuda"))
        tensors = inputs("addmm", "cuda", torch.bfloat16)
        return torch.addmm(*tensors, out_dtype=torch.float32, out=out)

    assert_unchanged(function, is_routed=True)
