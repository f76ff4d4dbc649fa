"""Fits the planner's constants, correction and shortlists to the kept timings. Needs no GPU.

The timings of SWEEPS, which benchmarks.sweep wrote, replace the kept ones of the same shapes that
were taken on the same card in the same way.
A tenth of the shapes are held out, to judge the result.
"""

import argparse
import collections
import re
from collections.abc import Sequence
from pathlib import Path

from benchmarks.fit import constants, correction, shortlists, sweeps, timings
from benchmarks.fit.planner import DATA, Planner, Samples, constant_names
from benchmarks.fit.regret import regret

_HEADING = "// Written by `python -m benchmarks.fit --write`.\n"
STEPS = 16


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fit", description=__doc__)
    add = parser.add_argument
    add("sweeps", nargs="*", type=Path, metavar="SWEEPS", help=".jsonl files")
    add("--afresh", action="store_true", help="fit to SWEEPS alone")
    add("--steps", type=int, default=STEPS)
    add("--only", default="", metavar="REGEX", help="move only constants with such a name")
    add("--show", type=int, default=10, help="list this many of the worst choices")
    add("--write", action="store_true", help="update the files in csrc/planner/data/h100")
    arguments = parser.parse_args(argv)

    names = constant_names()
    try:
        moved = [name for name in names if re.match(arguments.only, name)]
    except re.error as error:
        parser.error(f"--only: {error}")
    if not moved:
        parser.error(f"--only matches none of the constants, which are {', '.join(names)}")
    if arguments.only:
        print(f"Moving only {', '.join(moved)}")

    # The present files may name constants or variants that are gone.
    planner = Planner(
        {"shortlists.inc": shortlists.as_source([]), "correction.inc": correction.NOTHING}
        | ({} if arguments.only else {"constants.inc": ""})
    )
    kept = DATA / "timings.txt.xz"
    try:
        times = {} if arguments.afresh else timings.read(kept)
        times |= sweeps.read(arguments.sweeps, planner)
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"cannot read the sweeps: {error}")
    training, held_out = timings.split(times)
    if not training:
        parser.error("there are no timings to fit to")

    samples = Samples(planner, training)
    sources = collections.Counter(
        case.card + ("" if case.separated else " back to back") for case in training
    )
    print(
        f"Fitting to {len(samples.names)} plans on {len(samples.kinds)} shapes, timed on:",
        ", ".join(f"{source} ({count})" for source, count in sources.items()),
        flush=True,
    )
    values = constants.fit(
        samples, planner.constants(fitted=True), names, arguments.only, arguments.steps
    )
    files = {
        "constants.inc": _HEADING + constants.as_source(values, names),
        "shortlists.inc": _HEADING + shortlists.as_source(shortlists.fit(samples)),
        "correction.inc": _HEADING + correction.fit(samples, values),
    }

    refitted = Planner(files)
    judged = regret(refitted, held_out)
    print(f"Fitted to: {regret(refitted, training)}\nHeld out: {judged}")
    for _, case in judged.losses[: arguments.show]:
        print(f"  {case}")
    if arguments.write:
        timings.write(kept, times)
        for name, text in files.items():
            (DATA / name).write_text(text)


if __name__ == "__main__":
    main()
