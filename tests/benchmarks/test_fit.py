"""The planner against the kept timings, and the tool that fits it to them."""

import json
import shutil

import pytest

from benchmarks.fit import __main__ as command
from benchmarks.fit import constants, sweeps, timings
from benchmarks.fit.planner import DATA, Planner, Samples, constant_names
from benchmarks.fit.regret import regret
from benchmarks.shapes import load_suites

SMALL, LARGE = "tiled_32x32+plain", "tiled_128x128+plain"
CASE = timings.parse_case("2000x2048x2048:fp32")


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
    context = {key: value for key, value in context.items() if value is not None}
    path.write_text(json.dumps({**shape, **context, "plans": plans}) + "\n")
    return path


def test_the_choice_loses_little_on_shapes_that_were_held_out(planner, kept):
    judged = regret(planner, timings.split(kept)[1])
    assert len(judged.losses) > 300
    assert judged.mean < 0.028, judged
    assert judged.untimed < 0.15 * len(judged.losses), judged


def test_the_suites_are_not_among_the_timings(kept):
    suites = {str(shape) for shapes in load_suites().values() for shape in shapes}
    assert not suites & {str(case.shape) for case in kept}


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
    assert timings.read(data / "timings.txt.xz") == {CASE: {SMALL: 2000, LARGE: 2500}}


def test_a_sweep_of_the_first_release_is_used_and_marked(planner, tmp_path, monkeypatch, capsys):
    data = shutil.copytree(DATA, tmp_path / "data")
    monkeypatch.setattr(command, "DATA", data)
    monkeypatch.setattr(command, "Planner", lambda files: planner)
    timings.write(data / "timings.txt.xz", {CASE: {SMALL: 900.0}})
    times = {SMALL: 400.0, LARGE: 500.0, "tiled_deleted+plain": 1.0}
    old = write_sweep(tmp_path / "old", times, device=None, separated=None, batch_invariant=None)
    suite = write_sweep(tmp_path / "suite", times, m=2048, separated=False)
    command.main([*map(str, (old, suite)), "--only", "tiny|naive", "--steps", "2", "--write"])

    output = capsys.readouterr()
    of_old, of_suite = output.err.splitlines()
    assert "back to back" in of_old
    assert "no longer exist" in of_old
    assert "suites' shapes" in of_suite
    assert "H200 (1), H100 back to back (1)" in output.out
    assert timings.read(data / "timings.txt.xz") == {
        CASE: {SMALL: 900},
        CASE._replace(card="H100", separated=False): {SMALL: 400, LARGE: 500},
    }


@pytest.mark.parametrize(
    ("context", "cards", "warning"),
    [
        ({}, ["H200"], ""),
        ({"device": "NVIDIA H100 80GB HBM3"}, ["H100"], ""),
        ({"device": "NVIDIA GeForce RTX 4090"}, ["RTX_4090"], ""),
        ({"device": "NVIDIA H100 PCIe"}, ["H100"], "SXM"),
        ({"device": "NVIDIA RTX A1000"}, [], "left out NVIDIA RTX A1000"),
        ({"batch_invariant": True}, [], "left out batch-invariant"),
    ],
)
def test_a_timing_records_its_card(planner, tmp_path, capsys, context, cards, warning):
    times = sweeps.read([write_sweep(tmp_path / "sweep", {SMALL: 1.0}, **context)], planner)
    assert list(times) == [CASE._replace(card=card) for card in cards]
    printed = capsys.readouterr().err
    assert warning in printed if warning else not printed


def test_each_timing_is_estimated_on_its_own_card(planner):
    cases = (timings.parse_case(f"8x16384x16384:fp32@{card}") for card in ("H100", "H200"))
    samples = Samples(planner, {case: {SMALL: 1.0} for case in cases})
    slower, faster = samples.log_estimates(planner.constants(fitted=True))
    assert slower > faster


@pytest.mark.parametrize(
    ("options", "reason"),
    [([], "no measured plan"), (["--only", "axpy"], "gemv.load"), (["--only", "("], "--only: ")],
)
def test_a_fit_says_why_it_cannot_start(planner, tmp_path, monkeypatch, capsys, options, reason):
    monkeypatch.setattr(command, "Planner", lambda files: planner)
    with pytest.raises(SystemExit):
        command.main([str(write_sweep(tmp_path / "sweep.jsonl", {SMALL: None})), *options])
    assert reason in capsys.readouterr().err
