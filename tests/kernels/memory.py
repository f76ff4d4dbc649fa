"""Makes the allocator refuse scratch memory."""

import contextlib

import pytest
import torch

#: What can still be allocated, which is enough for a test's results.
SPARE_BYTES = 2**25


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
