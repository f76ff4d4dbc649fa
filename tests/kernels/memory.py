"""Steers the allocator: what a call's memory holds, what lies round it, and how much is left."""

import contextlib
import time

import pytest
import torch

#: What can still be allocated, which is enough for a test's results.
SPARE_BYTES = 2**25
#: For so long after a failed request, calls ask for less scratch memory.
SHORTAGE_SECONDS = 1
POISON = 0xFF  # As bytes, a NaN in every floating-point dtype.


def poisoned(count, device):
    return torch.full((count,), POISON, dtype=torch.uint8, device=device)


def soil(device, *byte_counts):
    """The allocator hands back what was just freed, so the next such blocks hold poison."""
    blocks = [poisoned(count, device) for count in byte_counts]
    blocks.clear()


class Guards:
    """Two poisoned blocks with a gap between them, where the next of that size usually lies."""

    def __init__(self, byte_count, device):
        self._before, _, self._after = (poisoned(byte_count, device) for _ in range(3))

    def broken(self):
        return (torch.minimum(self._before, self._after) != POISON).any()


@contextlib.contextmanager
def memory_capped_at(byte_count):
    torch.cuda.set_per_process_memory_fraction(byte_count / torch.cuda.mem_get_info()[1])
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@contextlib.contextmanager
def no_room_for(scratch_bytes, spare_bytes=SPARE_BYTES):
    assert scratch_bytes > spare_bytes
    torch.cuda.empty_cache()
    with memory_capped_at(torch.cuda.memory_reserved() + spare_bytes):
        # Earlier tests may have left gaps between live tensors, where the scratch would still fit.
        ballast = []
        with pytest.raises(torch.OutOfMemoryError):
            while len(ballast) < 1000:
                ballast.append(torch.empty(scratch_bytes, dtype=torch.uint8, device="cuda"))
        yield
    time.sleep(SHORTAGE_SECONDS)  # The next test must not inherit this one's shortage.
