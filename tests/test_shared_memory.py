"""Reading ncu's source page."""

from benchmarks.shared_memory import Count, main_loops

HEADER = (
    '"Kernel Name","mma_kernel",\n'
    '"Source","Instructions Executed","L1 Wavefronts Shared","L1 Wavefronts Shared Excessive"\n'
)


def page(*rows):
    return HEADER + "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in rows)


def test_only_the_main_loop_counts_and_a_repeated_page_counts_once():
    first = page(
        ("STS.64 [R1], R2", 1, 9, 7),
        ("@P0 LDSM.16.M88.4 R4, [R8]", 100, 400, 0),
        ("LDSM.16.MT88.4 R4, [R9]", 99, 500, 104),
        ("HMMA.16816 R0, R4, R6, R0", 100, 0, 0),
    )
    second = page(("LDS R4, [R8]", 50, 50, 0))
    assert list(main_loops(first + first + second + second)) == [
        {"LDSM": Count(instructions=199, wavefronts=900, conflicts=104)},
        {"LDS": Count(instructions=50, wavefronts=50, conflicts=0)},
    ]
