"""--plans, which the grouped and block benchmarks share."""

import argparse

import pytest

import torch_gemm
from benchmarks import __main__ as benchmark
from benchmarks.plans import add_plans_argument, matching_plans


@pytest.mark.parametrize(
    ("words", "expected"),
    [([], []), (["--plans"], ["x", "y_grouped"]), (["--plans", "group.d"], ["y_grouped"])],
    ids=str,
)
def test_it_takes_no_plan_all_or_those_that_match(words, expected):
    parser = argparse.ArgumentParser()
    add_plans_argument(parser)
    candidates = tuple(torch_gemm.Candidate(name, 1.0, 0) for name in ("x", "y_grouped"))
    explanation = torch_gemm.Explanation("x", "x", "", candidates, ())
    plans = matching_plans(explanation, parser.parse_args(words).plans)
    assert [plan.name for plan in plans] == expected


@pytest.mark.parametrize("command", ["grouped", "block"])
def test_a_bad_pattern_is_a_usage_error(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        benchmark.main([command, "--plans", "("])
    assert "no regular expression" in capsys.readouterr().err
