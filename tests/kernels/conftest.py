"""Keeps one bad kernel from spoiling the other tests, or from holding the GPU for ever."""

import os
import sys
import threading
import time

import pytest
import torch

from . import progress

HANG_SECONDS = 40
# Several workers share one GPU, so none may sit on much more than it needs.
IDLE_BYTES = 2**30


def end_process(request, reason):
    """Under xdist a fresh worker takes over, and the log names the test that crashed."""
    request.config.pluginmanager.getplugin("capturemanager").suspend_global_capture()
    print(f"\nFATAL in {request.node.nodeid}: {progress.step} {reason}", file=sys.stderr)
    sys.stderr.flush()
    os._exit(3)


@pytest.fixture(autouse=True)
def guarded(request):
    if request.node.get_closest_marker("gpu") is None:
        yield
        return

    finished = threading.Event()

    def patrol():
        while not finished.wait(1):
            if time.monotonic() - progress.since > HANG_SECONDS:
                end_process(request, "hangs")

    progress.announce("its set-up")
    threading.Thread(target=patrol, daemon=True).start()
    yield
    try:
        torch.cuda.synchronize()
    except RuntimeError as error:
        # A device fault is permanent: every later test of this process would fail with it.
        end_process(request, f"left the GPU unusable: {str(error).splitlines()[0]}")
    finally:
        finished.set()
    if torch.cuda.memory_reserved() > IDLE_BYTES:
        torch.cuda.empty_cache()
