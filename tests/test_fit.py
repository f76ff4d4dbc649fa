"""The planner against the kept timings, and the tool that fits it to them."""

import json
import shutil

import pytest

from benchmarks.fit import __main__ as command
from benchmarks.fit import constants, timings
from benchmarks.fit.planner import DATA, Planner, Samples, constant_names
from benchmarks.fit.regret import regret
from benchmarks.shapes import load_suites, parse_shape

SMALL, LARGE = "tiled_32x32+plain", "tiled_128x128+plain"


@pytest.fixture(scope="module")
def planner():
    return Planner({})


@pytest.fixture(scope="module")
def kept():
    return timings.read(DATA / "timings.txt.xz")


def write_sweep(path, times, m=2000, **context):
    plans = [{"name": name, "measured_us": us, "problems": []} for name, us in times.items()]
    shape = {"dtype": "fp32", "layout": "nn", "batch": 1, "m": m, "n": 2048, "k": 2048}
    context = {"device": "NVIDIA H200", "separated": True, "batch_invariant": False} | context
    path.write_text(json.dumps({**shape, **context, "plans": plans}) + "\n")
    return path


def test_the_choice_loses_little_on_shapes_that_were_held_out(planner, kept):
    judged = regret(planner, timings.split(kept)[1])
    assert len(judged.losses) > 300
    assert judged.mean < 0.035, judged
    assert judged.untimed < 0.15 * len(judged.losses), judged


def test_the_suites_are_not_among_the_timings(kept):
    suites = {str(shape) for shapes in load_suites().values() for shape in shapes}
    assert not suites & set(map(str, kept))


def test_the_kept_timings_give_the_kept_constants(planner, kept):
    samples = Samples(planner, timings.split(kept)[0])
    guesses = planner.constants(fitted=False)
    values = constants.fit(samples, guesses, constant_names(), "", command.STEPS)
    assert values == pytest.approx(planner.constants(fitted=True), rel=0.02)


def test_a_fit_keeps_its_timings_and_moves_only_the_constants_named(tmp_path, monkeypatch, capsys):
    data = shutil.copytree(DATA, tmp_path / "data")
    monkeypatch.setattr(command, "DATA", data)
    sweep = write_sweep(
        tmp_path / "sweep.jsonl", {SMALL: 2000.0, LARGE: 2500.0, "tiled_gone+plain": 1.0}
    )
    command.main([str(sweep), "--afresh", "--only", "tiled.(multiply|turn)", "--write"])

    assert "Fitting to 2 plans on 1 shapes" in capsys.readouterr().out
    before, after = ((folder / "constants.inc").read_text().splitlines() for folder in (DATA, data))
    changed = {line.split()[0] for line in set(after) - set(before)}
    assert changed == {"c.tiled.multiply_slowdown", "c.tiled.turn"}
    assert timings.read(data / "timings.txt.xz")[parse_shape("2000x2048x2048:fp32")][SMALL] == 2000


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"times": {SMALL: None}}, "no measured plan"),
        ({"times": {SMALL: 1.0}, "m": 2048}, "no measured plan"),  # A suite's shape.
        ({"times": {SMALL: 1.0}, "separated": False}, "back to back"),
        ({"times": {SMALL: 1.0}, "device": "Tesla T4"}, "from Tesla T4"),
    ],
)
def test_a_fit_refuses_a_sweep_that_it_cannot_use(tmp_path, capsys, options, reason):
    with pytest.raises(SystemExit):
        command.main([str(write_sweep(tmp_path / "sweep.jsonl", **options))])
    assert reason in capsys.readouterr().err
