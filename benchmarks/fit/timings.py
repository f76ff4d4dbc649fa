"""The measured times that the planner is fitted to, and the file that keeps them.

A line has a shape, and then `plan=microseconds` for each plan that was timed on it.
"""

import json
import lzma
import zlib
from collections.abc import Sequence
from pathlib import Path

from benchmarks.shapes import Shape, load_suites, parse_shape

Timings = dict[Shape, dict[str, float]]
#: As planner.cpp describes it.
_CARD = "H200"


def read(path: Path) -> Timings:
    with lzma.open(path, "rt") as file:
        return {
            parse_shape(shape): {name: float(us) for name, us in (p.split("=") for p in plans)}
            for shape, *plans in map(str.split, file)
        }


def write(path: Path, timings: Timings) -> None:
    with lzma.open(path, "wt") as file:
        for shape, plans in timings.items():
            print(shape, *(f"{name}={us:.4g}" for name, us in sorted(plans.items())), file=file)


def read_sweeps(paths: Sequence[Path]) -> Timings:
    """The suites' shapes are left out, so that they can judge the fit."""
    suites = {str(shape) for shapes in load_suites().values() for shape in shapes}
    timings: Timings = {}
    for path in paths:
        for record in map(json.loads, path.read_text().splitlines()):
            if not record["separated"] or record["batch_invariant"]:
                raise ValueError(f"{path} was timed back to back, or in batch-invariant mode")
            if _CARD not in record["device"]:
                raise ValueError(
                    f"{path} is from {record['device']}, but the fit models an {_CARD}"
                )
            shape = parse_shape("{batch}x{m}x{n}x{k}:{layout}:{dtype}".format(**record))
            plans = {
                plan["name"]: float(f"{plan['measured_us']:.4g}")
                for plan in record["plans"]
                if plan["measured_us"] and not plan["problems"]
            }
            if plans and str(shape) not in suites:
                timings.setdefault(shape, {}).update(plans)
    if paths and not timings:
        raise ValueError("they hold no measured plan")
    return timings


def split(timings: Timings) -> tuple[Timings, Timings]:
    """The shapes to fit to, and the tenth that is held out."""
    parts: tuple[Timings, Timings] = ({}, {})
    for shape, plans in timings.items():
        parts[zlib.crc32(str(shape).encode()) % 10 == 0][shape] = plans
    return parts
