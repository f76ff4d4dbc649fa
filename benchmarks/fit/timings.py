"""The measured times that the planner is fitted to, and the file that keeps them.

A line has a case, and then `plan=microseconds` for each plan that was timed on it.
"""

import lzma
import zlib
from pathlib import Path
from typing import NamedTuple

from benchmarks.shapes import Shape, parse_shape

_USUAL_CARD = "H200"
_BACK_TO_BACK = ",back-to-back"


class Case(NamedTuple):
    """A shape and how it was timed, written as SHAPE[@CARD][,back-to-back]."""

    shape: Shape
    card: str = _USUAL_CARD
    separated: bool = True

    def __str__(self) -> str:
        card = "" if self.card == _USUAL_CARD else f"@{self.card}"
        return f"{self.shape}{card}{'' if self.separated else _BACK_TO_BACK}"


Timings = dict[Case, dict[str, float]]


def parse_case(text: str) -> Case:
    shape, _, card = text.removesuffix(_BACK_TO_BACK).partition("@")
    return Case(parse_shape(shape), card or _USUAL_CARD, not text.endswith(_BACK_TO_BACK))


def read(path: Path) -> Timings:
    with lzma.open(path, "rt") as file:
        return {
            parse_case(case): {name: float(us) for name, us in (p.split("=") for p in plans)}
            for case, *plans in map(str.split, file)
        }


def write(path: Path, timings: Timings) -> None:
    with lzma.open(path, "wt") as file:
        for case, plans in timings.items():
            print(case, *(f"{name}={us:.4g}" for name, us in sorted(plans.items())), file=file)


def split(timings: Timings) -> tuple[Timings, Timings]:
    """The shapes to fit to, and the tenth that is held out."""
    parts: tuple[Timings, Timings] = ({}, {})
    for case, plans in timings.items():
        parts[zlib.crc32(str(case.shape).encode()) % 10 == 0][case] = plans
    return parts
