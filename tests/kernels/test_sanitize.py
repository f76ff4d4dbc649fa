"""The sanitizer command passes only on a clean run, and selects each family's own tests."""

import os
import subprocess

import pytest
import torch

from . import sanitize


@pytest.mark.parametrize(
    ("script", "verdict", "status"),
    [
        ('[ "$PYTORCH_NO_CUDA_MEMORY_CACHING" = 1 ] && echo 3 passed', "clean", 0),
        ("echo 3 passed; exit 9", "FAILED", 1),
        ("echo 3 skipped", "skipped", 1),
        ("echo 3 deselected; exit 5", "skipped", 1),
        ("sleep 60", "TIMED OUT", 1),
    ],
)
def test_verdicts(script, verdict, status, tmp_path, monkeypatch, capsys):
    stand_in = tmp_path / "compute-sanitizer"
    stand_in.write_text(f"#!/bin/sh\n{script}\n")
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    seconds = "0.2" if verdict == "TIMED OUT" else "60"
    arguments = ["--families", "mma", "--seconds", seconds, "--output", str(tmp_path)]
    assert sanitize.main(arguments) == status
    assert capsys.readouterr().out.count(f" {verdict} in ") == 3


def test_no_process_starts_for_a_family_that_takes_no_quantized_weights(tmp_path):
    assert sanitize.run("memcheck", "tiled", "quantized", tmp_path, 60) == "skipped"
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("tool", "family", "only", "count"),
    [
        ("memcheck", "mma", None, 8),
        ("memcheck", "wgmma", "quantized", 2),
        ("initcheck", "wgmma", "grouped", 1),
        ("memcheck", "wgmma", "block", 2),
    ],
)
def test_a_family_is_selected_alone_though_its_name_ends_anothers(tool, family, only, count):
    command = sanitize.command(tool, family, only)
    python = command[command.index("-m") - 1 :]
    listing = subprocess.check_output([*python, "--collect-only"], text=True)
    tests = [line for line in listing.splitlines() if "::" in line]
    assert len(tests) == count and all(test.endswith(f"[{family}]") for test in tests)
