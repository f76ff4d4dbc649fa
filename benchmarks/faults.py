"""Keeps one failing kernel from costing a whole run, and names the one that ends it."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator

import torch

from benchmarks.contenders import NotSupportedError

#: For a step of our own kernels, and for one that compiles first.
USUAL_SECONDS, COMPILE_SECONDS = 30.0, 600.0


class Watchdog:
    """Ends the process when a step hangs: nothing else can take a GPU back from a stuck kernel."""

    def __init__(self) -> None:
        self._step: tuple[str, float] | None = None
        threading.Thread(target=self._patrol, daemon=True).start()

    @contextlib.contextmanager
    def limit(self, step: str, seconds: float = USUAL_SECONDS) -> Iterator[None]:
        self._step = (step, time.monotonic() + seconds)
        try:
            yield
        finally:
            self._step = None

    @contextlib.contextmanager
    def attempt(
        self, step: str, problems: list[str], seconds: float = USUAL_SECONDS
    ) -> Iterator[None]:
        """Adds what the block raises to `problems`, or exits if that left the GPU unusable."""
        with self.limit(step, seconds):
            try:
                yield
            except NotSupportedError as reason:
                problems.append(f"not supported: {reason}")
            except Exception as error:
                message = f"{type(error).__name__}: {error}".splitlines()[0]
                if not _gpu_is_usable():
                    raise SystemExit(f"{step} left the GPU unusable. {message}") from error
                problems.append(f"failed: {message}")

    def _patrol(self) -> None:
        while True:
            time.sleep(1)
            step = self._step
            if step is not None and time.monotonic() > step[1]:
                print(f"\n{step[0]} hangs; giving up.", file=sys.stderr, flush=True)
                os._exit(3)


def _gpu_is_usable() -> bool:
    try:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True
