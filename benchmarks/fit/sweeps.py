"""Takes from the files that benchmarks.sweep wrote whatever the fit can use."""

import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.fit.planner import Planner
from benchmarks.fit.timings import Case, Timings
from benchmarks.shapes import load_suites, parse_shape

#: What a record means if it does not say.
_UNSTATED = {"device": "H100", "separated": False, "batch_invariant": False}


def read(paths: Sequence[Path], planner: Planner) -> Timings:
    """Warns, in one line for a file, of times that are left out or are less suitable."""
    suites = {str(shape) for shapes in load_suites().values() for shape in shapes}
    timings: Timings = {}
    any_measured = False
    for path in paths:
        notes = set()
        for line in path.read_text().splitlines():
            record = _UNSTATED | json.loads(line)
            plans = {
                plan["name"].replace("+corner", "+tail"): float(f"{plan['measured_us']:.4g}")
                for plan in record["plans"]
                if plan["measured_us"] and not plan["problems"]
            }
            if not plans:
                continue
            any_measured = True
            text = "{batch}x{m}x{n}x{k}:{layout}:{dtype}".format(**record).removeprefix("1x")
            device = record["device"]
            cards = [c for c in planner.cards if re.search(c.replace("_", " ") + r"\b", device)]
            if text in suites:
                notes.add("left out the suites' shapes, which judge the fit")
            elif record["batch_invariant"]:
                notes.add("left out batch-invariant mode, which bars some of the fastest plans")
            elif not cards:
                notes.add(f"left out {device}, which tests/cpp/devices.h does not describe")
            else:
                case = Case(parse_shape(text), cards[0], record["separated"])
                if known := planner.known(case, plans):
                    timings.setdefault(case, {}).update(known)
                if len(known) < len(plans):
                    notes.add("left out plans that no longer exist")
                if known and re.search("PCIe|NVL", device):
                    notes.add(f"{device} is estimated at the rates of the SXM card")
                if known and not case.separated:
                    notes.add(
                        "timed back to back, which hides the start that a kernel pays for in a "
                        "model (used, and marked as such by --write)"
                    )
        if notes:
            print(f"warning: {path}: {'; '.join(sorted(notes))}", file=sys.stderr)
    if paths and not any_measured:
        raise ValueError("they hold no measured plan")
    return timings
