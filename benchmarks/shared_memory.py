"""Counts the shared-memory accesses in a kernel's main loop with Nsight Compute (ncu).

A wavefront is one pass through the 32 banks, and a bank conflict is a wavefront beyond the fewest
that an instruction's bytes need. Fails if over 1% of a main loop's wavefronts are conflicts.
"""

import argparse
import collections
import csv
import dataclasses
import itertools
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

#: K is contiguous in both operands of nt, and in neither of tn. tf32 is read with ldmatrix in the
#: first case and with plain loads in the second, which shows what the instruction buys.
_DEFAULT_CASES = tuple(
    f"{variant}=1024x1024x2048:{layout}:{dtype}"
    for variant, dtype in (
        ("tiled_128x64", "ieee"),
        ("tiled_128x128", "ieee"),
        ("mma_128x256", "bf16"),
        ("mma_128x128", "tf32"),
        ("mma_64x128_f64", "fp64"),
    )
    for layout in ("nt", "tn")
)
_CONFLICT_LIMIT = 0.01


@dataclasses.dataclass
class Count:
    instructions: int = 0
    wavefronts: int = 0
    conflicts: int = 0


def main_loops(report: str) -> Iterator[dict[str, Count]]:
    """For each launch on ncu's source page, the counts of its main loop by opcode."""
    # A kernel that was launched n times has each launch's page printed n times running.
    pages = re.split(r'^"Kernel Name".*\n', report, flags=re.MULTILINE)[1:]
    for launch, _ in itertools.groupby(pages):
        rows = list(csv.DictReader(launch.splitlines()))
        # The main loop is what runs at least half as often as the busiest instruction.
        most = max(int(row["Instructions Executed"]) for row in rows)
        counts: dict[str, Count] = collections.defaultdict(Count)
        for row in rows:
            executed = int(row["Instructions Executed"])
            wavefronts = int(row["L1 Wavefronts Shared"])
            if wavefronts and 2 * executed >= most:
                opcode = next(word for word in row["Source"].split() if not word.startswith("@"))
                count = counts[opcode.partition(".")[0]]
                count.instructions += executed
                count.wavefronts += wavefronts
                count.conflicts += int(row["L1 Wavefronts Shared Excessive"])
        yield dict(counts)


def _launch(cases: Sequence[str]) -> None:
    # Imported here because only the process under the profiler should pay for PyTorch's start.
    import torch

    from benchmarks import contenders
    from benchmarks.operands import make_operands
    from benchmarks.shapes import parse_shape

    for case in cases:
        variant, _, text = case.partition("=")
        shape = parse_shape(text)
        (pair,) = make_operands(shape, torch.device("cuda"), max_sets=1)
        contenders.ours(shape, f"{variant}+plain")(*pair)
    torch.cuda.synchronize()


def _profile(cases: Sequence[str]) -> str:
    """ncu's source page, which has a row for each machine instruction."""
    with tempfile.TemporaryDirectory() as folder:
        report = f"{folder}/products.ncu-rep"
        profiler = ["ncu", "--clock-control", "none", "--section", "SourceCounters"]
        profiler += ["--kernel-name", "regex:tiled_kernel|mma_kernel", "--export", report]
        products = [sys.executable, "-m", "benchmarks.shared_memory", "--launch", *cases]
        subprocess.run([*profiler, *products], check=True)
        page = ["ncu", "--import", report, "--page", "source", "--csv"]
        return subprocess.check_output(page, text=True)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shared_memory", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", default=_DEFAULT_CASES, metavar="VARIANT=MxNxK[:LAYOUT][:DTYPE]")
    add("--page", type=Path, help="keep ncu's counts for every instruction in this CSV file")
    add("--launch", action="store_true", help="only run the products, as is done under ncu")
    arguments = parser.parse_args(argv)
    cases = arguments.cases
    for case in cases:
        if not re.match(r"(tiled|w?mma)_\w+=", case):
            parser.error(f"{case!r} does not start with a variant of tiled, wmma or mma and a '='")
    if arguments.launch:
        _launch(cases)
        return 0
    if shutil.which("ncu") is None:
        parser.error("ncu is not on PATH; it comes with the CUDA Toolkit")

    try:
        page = _profile(cases)
    except subprocess.CalledProcessError as error:
        print(f"ncu failed. {error.output or ''}")
        return 1
    if arguments.page:
        arguments.page.write_text(page)
    loops = list(main_loops(page))
    if len(loops) != len(cases) or not all(loops):
        print(f"Of {len(cases)} products, ncu counted {sum(map(bool, loops))} main loops.")
        return 1

    print(f"{'':<42}{'opcode':<8}{'instructions':>14}{'wavefronts':>14}{'conflicts':>12}")
    worst = 0.0
    for case, loop in zip(cases, loops, strict=True):
        for opcode, count in sorted(loop.items()):
            print(
                f"{case:<42}{opcode:<8}"
                f"{count.instructions:>14,}{count.wavefronts:>14,}{count.conflicts:>12,}"
            )
        conflicts = sum(count.conflicts for count in loop.values())
        worst = max(worst, conflicts / sum(count.wavefronts for count in loop.values()))
    print(f"At worst {worst:.2%} of a main loop's wavefronts are conflicts.")
    return 1 if worst > _CONFLICT_LIMIT else 0


if __name__ == "__main__":
    sys.exit(main())
