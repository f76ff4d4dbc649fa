"""What the planner's choice loses against the fastest plan that was timed."""

import dataclasses
import statistics

from benchmarks.fit.planner import Planner
from benchmarks.fit.timings import Timings


@dataclasses.dataclass(frozen=True)
class Regret:
    #: The choice's time over the best, less 1, with the case in words. The worst come first.
    losses: list[tuple[float, str]]
    #: Shapes on which the choice was not timed, and so cannot be judged.
    untimed: int

    @property
    def mean(self) -> float:
        return statistics.mean(loss for loss, _ in self.losses)

    def __str__(self) -> str:
        if not self.losses:
            return "no choice can be judged"
        return (
            f"the choice loses {self.mean:.2%} on {len(self.losses)} shapes, and "
            f"{self.losses[0][0]:.0%} at worst; on {self.untimed} more it was not timed"
        )


def regret(planner: Planner, timings: Timings) -> Regret:
    losses = []
    for case, plans in timings.items():
        choice, best = planner.choose(case), min(plans, key=plans.__getitem__)
        if choice in plans:
            words = f"{case}: {choice} {plans[choice]} us against {best} {plans[best]}"
            losses.append((plans[choice] / plans[best] - 1, words))
    return Regret(sorted(losses, reverse=True), len(timings) - len(losses))
