"""Runs every variant under compute-sanitizer, with a process for each tool and family.

PyTorch's caching allocator is off, so each operand, result and scratch block is an allocation of
its own exact size.
"""

import argparse
import itertools
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from .plans import DECODING_FAMILIES, FAMILIES

TOOLS = ("memcheck", "initcheck", "synccheck", "racecheck")
TESTS = {
    "dense": "test_each_variant.py",
    "grouped": "test_each_grouped_variant.py",
    "training": "test_each_fused_epilogue.py",
    "quantized": "test_quantized.py",
    "block": "test_each_block_variant.py",
}
FAMILIES_OF = {"quantized": DECODING_FAMILIES, "block": ("naive", "wgmma")}


def command(tool, family, only=None):
    files = [str(Path(__file__).with_name(TESTS[name])) for name in ([only] if only else TESTS)]
    # The other tests of quantised weights run thousands of PyTorch's kernels.
    selection = f"[{family}] and (each_format or not test_quantized.py)"
    sanitizer = f"compute-sanitizer --tool {tool} --error-exitcode 9 --print-limit 20".split()
    if (tool, family) == ("initcheck", "wgmma"):
        # It does not see TMA's stores, and would object when such a result is fetched.
        sanitizer += ["--check-api-memory-access", "no"]
        # Or when the next kernel reads it.
        selection += " and not expert_layer and not training_layer"
    return [*sanitizer, sys.executable, "-m", "pytest", "-q", *files, "-k", selection]


def run(tool, family, only, folder, seconds):
    """The verdict: clean, FAILED, TIMED OUT, or skipped if no test of the family runs here."""
    if family not in FAMILIES_OF.get(only, FAMILIES):
        return "skipped"
    log = folder / f"{tool}-{family}.log"
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "OMP_NUM_THREADS": "1"}
    words = command(tool, family, only)
    with log.open("w") as file:
        process = subprocess.Popen(
            words, stdout=file, stderr=file, env=environment, start_new_session=True
        )
    try:
        status = process.wait(seconds)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)  # The tests are the sanitizer's child.
        process.wait()
        return "TIMED OUT"
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        return "FAILED"
    return "clean" if " passed" in log.read_text() else "skipped"


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m tests.kernels.sanitize", description=__doc__)
    add = parser.add_argument
    add("--tools", nargs="+", choices=TOOLS, default=TOOLS[:3], help="(default: all but racecheck)")
    add("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    add(
        "--only",
        choices=TESTS,
        help="grouped is grouped_mm and experts, training the fused MLP and loss, quantized such "
        "weights, block fp8 with block scales or groups, and dense the rest",
    )
    add("--jobs", type=int, default=os.cpu_count() or 1, help="processes at once")
    add("--seconds", type=float, default=1800, help="the limit of each (default: %(default)s)")
    add("--output", type=Path, default=Path("results/sanitizer"), help="a folder for the logs")
    arguments = parser.parse_args(argv)
    if not torch.cuda.is_available():
        parser.error("no CUDA GPU is visible, so there is nothing to check")
    if not shutil.which("compute-sanitizer"):
        parser.error("compute-sanitizer, a part of the CUDA Toolkit, is not on PATH")
    arguments.output.mkdir(parents=True, exist_ok=True)

    def report(job):
        start = time.monotonic()
        verdict = run(*job, arguments.only, arguments.output, arguments.seconds)
        print(f"{job[0]:<10} {job[1]:<6} {verdict} in {time.monotonic() - start:.0f} s", flush=True)
        return verdict

    # The later families have the most variants, and so start first.
    jobs = [job[::-1] for job in itertools.product(arguments.families[::-1], arguments.tools)]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        verdicts = set(pool.map(report, jobs))
    print(f"The logs are in {arguments.output}")
    return 0 if "clean" in verdicts and verdicts <= {"clean", "skipped"} else 1


if __name__ == "__main__":
    sys.exit(main())
