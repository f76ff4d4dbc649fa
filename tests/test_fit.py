"""The tool that fits the cost model, on a made-up sweep."""

import json
import re
import shutil

import pytest

from benchmarks import fit

SMALL, LARGE = "tiled_32x32+plain", "tiled_128x128+plain"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return fit._compile(tmp_path_factory.mktemp("fit"))


@pytest.fixture
def constants(library, tmp_path, monkeypatch):
    """A copy of the source file for the tool to rewrite."""
    copy = shutil.copy(fit._CONSTANTS, tmp_path / "constants.cpp")
    monkeypatch.setattr(fit, "_compile", lambda folder: library)
    monkeypatch.setattr(fit, "_CONSTANTS", copy)
    return copy


def write_sweep(path, times):
    plans = [{"name": name, "measured_us": us, "problems": []} for name, us in times.items()]
    shape = {"dtype": "fp32", "layout": "nn", "batch": 1, "m": 2048, "n": 2048, "k": 2048}
    strides = {"a_strides": [2048, 1], "b_strides": [2048, 1]}
    path.write_text(json.dumps({**shape, **strides, "plans": plans}) + "\n")
    return str(path)


def test_fit_learns_a_choice_and_rewrites_only_numbers(constants, tmp_path, capsys):
    # The opposite of a real GPU's order, and so of the present constants'.
    times = {SMALL: 400.0, LARGE: 500.0, "tiled_deleted+plain": 1.0}
    before = constants.read_text()
    fit.main([write_sweep(tmp_path / "sweep.jsonl", times), "--write"])

    output = capsys.readouterr().out
    assert "1 shapes, 2 plans; loss 25.00%" in output
    assert "step 12: the choice loses 0.00%" in output
    after = constants.read_text()
    assert after != before
    assert re.sub(r"= [\d.e+-]+;", "", after) == re.sub(r"= [\d.e+-]+;", "", before)


def test_fit_moves_only_the_constants_named(constants, tmp_path):
    before = constants.read_text().splitlines()
    sweep = write_sweep(tmp_path / "sweep.jsonl", {SMALL: 400.0, LARGE: 500.0})
    fit.main([sweep, "--only", "tiled.(fragment|copy)", "--steps", "2", "--write"])
    changed = set(constants.read_text().splitlines()) - set(before)
    assert {line.split()[0] for line in changed} == {"c.tiled.fragment", "c.tiled.copy"}


def test_fit_refuses_a_sweep_without_times(constants, tmp_path, capsys):
    before = constants.read_text()
    with pytest.raises(SystemExit):
        fit.main([write_sweep(tmp_path / "sweep.jsonl", {SMALL: None}), "--write"])
    assert "no measured plan" in capsys.readouterr().err
    assert constants.read_text() == before


def test_fit_refuses_constants_out_of_step_with_the_header(constants, tmp_path, capsys):
    constants.write_text(re.sub(r"  c\.naive\.step = .*\n", "", constants.read_text()))
    with pytest.raises(SystemExit):
        fit.main([write_sweep(tmp_path / "sweep.jsonl", {SMALL: 1.0})])
    assert "must set every constant" in capsys.readouterr().err
