"""Steers the allocator: what a call's memory holds, what lies round it, and how much is left."""

import contextlib

import pytest
import torch

#: What can still be allocated, which is enough for a test's results.
SPARE_BYTES = 2**25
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
def no_room_for(scratch_bytes):
    assert scratch_bytes > SPARE_BYTES
    torch.cuda.empty_cache()
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + SPARE_BYTES) / total)
    try:
        # Earlier tests may have left gaps between live tensors, where the scratch would still fit.
        ballast = []
        with pytest.raises(torch.OutOfMemoryError):
            while len(ballast) < 100:
                ballast.append(torch.empty(scratch_bytes, dtype=torch.uint8, device="cuda"))
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
