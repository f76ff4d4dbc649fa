"""Records the products of a step, and measures which side should run each."""

import contextlib
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch.utils._python_dispatch import _disable_current_modes

from torch_gemm import _routing, _tuning_file
from torch_gemm._settings import batch_invariant, call_untraced
from torch_gemm._timing import CpuTimer, GraphTimer, Timer, spelled_time
from torch_gemm._tuning_contest import Recorded, hold_contest, take_recorded
from torch_gemm._tuning_file import DEFAULT, PYTORCH, Entry, Gpu, PathLike, Product, TuningFile

_BAR_CELLS = 30
_TO_THE_USERS_BLOCK = 6  # Past _complain, _tune, call_untraced, the generator and contextlib.


@contextlib.contextmanager
def tuning(path: PathLike, *, time_limit: float = 60.0) -> Iterator[None]:
    """Records PyTorch's CUDA products in the block, then times them and adds the winners to a file.

    ``enable(tuning=path)`` routes by that file. The block itself runs as it would otherwise, with
    routing on or off. Products that the file already has are not timed again, and nothing is timed
    if the block raises. Grouped, quantised and scaled products keep the default rule.

    Args:
        path: A JSON file, which is made if it is missing. Processes may share it.
        time_limit: No product is started after so many seconds. The longest come first.
    """
    if isinstance(time_limit, bool) or not isinstance(time_limit, int | float):
        raise TypeError(f"time_limit must be a number of seconds, not {time_limit!r}")
    if not time_limit > 0:
        raise ValueError(f"time_limit must be more than 0 seconds, not {time_limit}")
    target = call_untraced(_start, path)
    try:
        yield
        call_untraced(_tune, target, time_limit)
    finally:
        call_untraced(_stop)


def _start(path: PathLike) -> Path:
    target = Path(path).resolve()  # The block may change the working directory.
    # A file that is broken, or a folder that cannot be written, should not cost a step first.
    _tuning_file.check_can_add_to(target)
    _routing.set_recording(True)
    return target


def _stop() -> None:
    _routing.set_recording(False)
    torch.ops.mygemm._take_recorded(0)


def _tune(path: Path, time_limit: float) -> None:
    start = time.monotonic()
    recorded = take_recorded()
    file = _tuning_file.add_entries(path, None, {})  # So that enable() finds it, come what may.
    if not recorded:
        print(f"No product that can be tuned ran on a GPU, so nothing is added to {path}.")
        return
    gpus = _routing.visible_gpus()
    used = [gpus[each.device_index] for each in recorded]
    _complain(file, used)
    gpu = file.gpu or used[0]
    if gpu not in used:
        return

    here = [each for each in recorded if gpus[each.device_index] == gpu]
    waiting = {each.product: each for each in here if each.product not in file.entries}
    measured: dict[Product, Entry] = {}
    failures: list[str] = []
    try:
        _measure(list(waiting.values()), start + time_limit, measured, failures)
    finally:  # An interrupt keeps what has been measured.
        stored = _tuning_file.add_entries(path, gpu, measured)
    if stored.gpu not in (None, gpu):  # Another process has claimed the file meanwhile.
        _complain(stored, [gpu])
        return

    print(f"Tuned {_products(len(measured))} in {time.monotonic() - start:.1f} s, into {path}.")
    late = len(waiting) - len(measured) - len(failures)
    for count, why in (
        (late, f"after the time limit of {time_limit:.3g} s. Tune again to go on"),
        (len(failures), f"that could not be timed, such as {''.join(failures[:1])}"),
        (len(recorded) - len(here), "on another kind of GPU, which needs a file of its own"),
    ):
        if count:
            print(f"Left out {_products(count)} {why}.")
    print(*_describe_gain(here, stored.entries), sep="\n")


def _complain(file: TuningFile, gpus: Sequence[Gpu]) -> None:
    if complaint := file.complaint(gpus):
        warnings.warn(complaint, stacklevel=_TO_THE_USERS_BLOCK)


def _measure(
    products: Sequence[Recorded],
    deadline: float,
    measured: dict[Product, Entry],
    failures: list[str],
) -> None:
    if not products:
        return
    index = products[0].device_index
    device = torch.device("cpu") if index < 0 else torch.device("cuda", index)
    with _apart_from_the_caller(device), _ProgressBar(len(products), deadline) as bar:
        timer = None
        for done, recorded in enumerate(products, start=1):
            if time.monotonic() > deadline:
                break
            try:
                timer = timer or _make_timer(device)
                measured[recorded.product] = hold_contest(recorded, timer)
            except RuntimeError as error:
                if device.type == "cuda":
                    torch.cuda.synchronize()  # Raises if the GPU is beyond use.
                is_memory = isinstance(error, torch.OutOfMemoryError)
                cause = "out of memory" if is_memory else str(error).partition("\n")[0]
                failures.append(f"{recorded.product}: {cause}")
            bar.show(done)
        del timer  # And with it the graphs' memory.


def _make_timer(device: torch.device) -> Timer:
    return GraphTimer(device, separate=True) if device.type == "cuda" else CpuTimer()


@contextlib.contextmanager
def _apart_from_the_caller(device: torch.device) -> Iterator[None]:
    """Keeps autograd, autocast and tracers out, and hands the memory back."""
    with (
        _disable_current_modes(),
        torch.inference_mode(),
        torch.autocast(device.type, enabled=False),
        torch.cuda.device(device.index if device.type == "cuda" else -1),
        batch_invariant(False),
    ):
        torch.cuda.empty_cache()  # A capture cannot free what the step has left there.
        try:
            yield
        finally:
            torch.cuda.empty_cache()


class _ProgressBar:
    """On standard error. It is redrawn only as it grows, so that it does not flood a log."""

    def __init__(self, products: int, deadline: float) -> None:
        self._products = products
        self._start = time.monotonic()
        self._seconds = max(deadline - self._start, 1e-3)
        self._cells = -1

    def __enter__(self) -> "_ProgressBar":
        self.show(0)
        return self

    def __exit__(self, *_: object) -> None:
        print(file=sys.stderr)

    def show(self, done: int) -> None:
        share = max(done / self._products, (time.monotonic() - self._start) / self._seconds)
        cells = int(min(share, 1) * _BAR_CELLS)
        if cells > self._cells:
            self._cells = cells
            bar = f"[{'#' * cells:<{_BAR_CELLS}}] {done}/{self._products}"
            print(f"\rTuning {bar}", end="", file=sys.stderr, flush=True)


def _describe_gain(recorded: Sequence[Recorded], entries: dict[Product, Entry]) -> list[str]:
    choices = Counter(entries[p].choice for p in {each.product for each in recorded} & set(entries))
    left, level = choices[PYTORCH], choices[DEFAULT]
    lines = [
        f"The block's products: {choices.total() - left - level} to our plans, {left} to PyTorch, "
        f"and {level} level, to the default rule."
    ]
    before = after = 0.0
    for each in recorded:
        entry = entries.get(each.product)
        if entry and entry.pytorch_microseconds is not None:
            before += each.calls * entry.pytorch_microseconds
            after += each.calls * entry.microseconds
    if before:
        lines.append(
            f"They take {spelled_time(after)} in place of PyTorch's {spelled_time(before)}, which "
            f"saves {spelled_time(max(before - after, 0))} for each run of the block."
        )
    return lines


def _products(count: int) -> str:
    return f"{count} product{'s' * (count != 1)}"
