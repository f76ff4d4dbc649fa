"""The benchmarks' shapes, and the checks of their results."""

import itertools
import math

import pytest
import torch

from benchmarks import __main__ as benchmark
from benchmarks import contenders
from benchmarks.accuracy import Baseline, Reference
from benchmarks.formats import FORMATS
from benchmarks.operands import make_operands
from benchmarks.shapes import LAYOUTS, load_suites, parse_shape, random_shapes

CPU = torch.device("cpu")


def test_shapes_read_back_from_their_text():
    for shape in itertools.chain(*load_suites().values()):
        assert str(parse_shape(str(shape))) == str(shape)


@pytest.mark.parametrize("word", ["4x4", "4x0x4", "4x4x4:fp7", "huge", "large/nothing", "large/("])
def test_a_bad_shape_is_a_usage_error(word, capsys):
    with pytest.raises(SystemExit):
        benchmark.main([word])
    assert "error:" in capsys.readouterr().err


def test_random_shapes_are_repeatable_bounded_and_varied():
    first, again = (
        list(itertools.islice(random_shapes(1, None, (1, 16384), 1e11), 200)) for _ in range(2)
    )
    assert first == again
    assert max(shape.flops for shape in first) <= 1e11
    assert {shape.layout for shape in first} == set(LAYOUTS)
    assert sum(shape.k % 8 == 0 for shape in first) > 60
    assert sum(shape.k % 2 for shape in first) > 20
    assert sum(shape.batch > 1 for shape in first) > 10

    unrounded = list(itertools.islice(random_shapes(1, None, (1, 16384), 1e11, True), 200))
    assert {shape.batch for shape in unrounded} == {1}
    assert sum(shape.k % 8 == 0 for shape in unrounded) < 40


@pytest.mark.parametrize("dtype", [name for name in FORMATS if name != "fp8"])
def test_checks_pass_the_truth_and_catch_one_wrong_corner(dtype):
    shape = parse_shape(f"2x300x70x90:tn:{dtype}")
    ((a, b),) = make_operands(shape, CPU, max_sets=1)
    assert a.stride() == (300 * 90, 1, 300)
    right = contenders.ours(shape, None)(a, b)
    for check in (Reference(shape, a, b), Baseline(shape, "first", right)):
        assert check.fault(right.clone()) is None
        for offset in (2,) if FORMATS[dtype].is_integer else (2, math.nan):
            wrong = right.clone()
            wrong[-1, -1, -1] += offset
            assert check.fault(wrong)
