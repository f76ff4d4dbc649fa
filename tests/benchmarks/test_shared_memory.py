"""benchmarks.shared_memory reads ncu's source page rightly, and fails on conflicts."""

import pytest

from benchmarks import shared_memory
from benchmarks.shared_memory import Count


def launch(conflicts):
    return f"""\
"Kernel Name","void mma_kernel<Configuration<1, 3>>(Arguments)",
"Source","Instructions Executed","L1 Wavefronts Shared Excessive","L1 Wavefronts Shared"
"      LDSM.16.M88.4 R4, [R2]","8","32","64"
"      LDSM.16.M88.4 R4, [R2]","100","0","400"
"      LDSM.16.MT88.4 R8, [R3]","100","{conflicts}","400"
"@P1   LDGSTS.E.128 [R5], [R6.64]","100","0","200"
"      HMMA.16816.F32 R0, R4, R8, R0","100","0","0"
"""


def test_only_the_main_loop_counts():
    assert list(shared_memory.main_loops(launch(0) + launch(7))) == [
        {"LDSM": Count(200, 800, conflicts), "LDGSTS": Count(100, 200, 0)} for conflicts in (0, 7)
    ]


@pytest.mark.parametrize(("page", "status"), [(launch(10), 0), (launch(11), 1), ("", 1)])
def test_conflicts_or_missing_counts_fail(monkeypatch, page, status):
    monkeypatch.setattr(shared_memory.shutil, "which", str)
    monkeypatch.setattr(shared_memory, "_profile", lambda cases: page)
    assert shared_memory.main(["mma_128x256=64x64x64"]) == status


def test_a_page_that_ncu_repeats_counts_once():
    repeated = list(shared_memory.main_loops(2 * launch(0) + 2 * launch(7)))
    assert len(repeated) == 2
    assert repeated == list(shared_memory.main_loops(launch(0) + launch(7)))
