"""Shapes, strides and offsets that nobody thought to list."""

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from .checker import Checker
from .operands import BF16, FORMATS, FP16, random_view, round_once, widen
from .plans import each_variant_and_kind

NEAR_A_TILE = st.builds(
    lambda tile, excess: tile + excess,
    st.sampled_from((8, 16, 32, 64, 128, 192, 256)),
    st.sampled_from((0, -1, 1, 8)),
)
EXTENTS = st.one_of(NEAR_A_TILE, st.integers(1, 300), st.integers(0, 5))


@pytest.mark.parametrize("shard", range(4))
def test_any_shape_stride_and_offset(device, shard):
    # No shrinking: a failure already names its operands, and its report lists every plan.
    @seed(shard)
    @settings(
        max_examples=100 if device == "cuda" else 20,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def check_one(data):
        draw, random = data.draw, data.draw(st.randoms())
        number_format = draw(st.one_of(st.sampled_from((BF16, FP16)), st.sampled_from(FORMATS)))
        batch = draw(st.one_of(st.just(()), st.tuples(st.integers(0, 5))))
        m, n, k = draw(EXTENTS), draw(EXTENTS), draw(st.one_of(EXTENTS, st.integers(300, 2100)))
        a = random_view(random, (*batch, m, k), number_format.dtype, device)
        b = random_view(random, (*batch, k, n), number_format.dtype, device)
        exact, addend = widen(a) @ widen(b), {}
        if draw(st.booleans()):
            c = random_view(random, (*batch, m, n), number_format.result_dtype, device)
            alpha, beta = draw(st.integers(1, 3)), draw(st.integers(0, 3))
            exact, addend = alpha * exact + beta * widen(c), {"c": c, "alpha": alpha, "beta": beta}
        expected = round_once(exact, number_format.result_dtype)
        options = {"select": each_variant_and_kind, **addend, **number_format.options}
        checker.check(a, b, expected, **options)

    with Checker(None) as checker:
        check_one()
