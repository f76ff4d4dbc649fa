"""Routes PyTorch's own CUDA products to our kernels."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from torch_gemm import _tuning_file
from torch_gemm._operators import Precision
from torch_gemm._settings import call_untraced, check_bool
from torch_gemm._tuning_file import Gpu, PathLike, TuningFile


@dataclass(eq=False)
class _Setting:
    enabled: bool = False
    force: bool = False
    precision: Precision | None = None
    tuning: TuningFile | None = None


# The process's own setting, then one for each open block. The last counts. A block removes its own
# entry, so blocks on several threads may end in any order.
_settings = [_Setting()]
_lock = threading.Lock()

# The file that the library holds. It stays there through a block that does not use it.
_installed: TuningFile | None = None
_recording = False

# Tests set this, to send CPU products through the same overrides.
_cpu_too = False


def visible_gpus() -> dict[int, Gpu]:
    return _tuning_file.visible_gpus(_cpu_too)


def _apply(setting: _Setting) -> None:
    """Raises for an unknown precision, with nothing changed. So it comes before the bookkeeping."""
    global _installed
    file = setting.tuning
    torch.ops.mygemm._set_routing(
        setting.enabled, setting.force, _cpu_too, setting.precision, file is not None, _recording
    )
    if file and file is not _installed:
        _tuning_file.install(file, [at for at, gpu in visible_gpus().items() if gpu == file.gpu])
        _installed = file


def set_recording(recording: bool) -> None:
    """Lets routing see the products, whether or not it may take them."""
    global _recording
    with _lock:
        if recording and _recording:
            raise RuntimeError("another tuning() block is open, and a process can have only one")
        _recording = recording
        _apply(_settings[-1])


def _load(path: PathLike | None, stacklevel: int) -> TuningFile | None:
    if path is None:
        return None
    file = _tuning_file.read(path)
    if complaint := file.complaint(visible_gpus().values()):
        warnings.warn(complaint, stacklevel=stacklevel + 2)  # Past this and call_untraced.
    return file


def _change(enabled: bool, force: bool, precision: Precision | None, path: PathLike | None) -> None:
    file = _load(path, stacklevel=3)
    with _lock:
        _apply(_Setting(enabled, force, precision, file))
        current = _settings[-1]
        current.enabled, current.force, current.precision = enabled, force, precision
        current.tuning = file


def _open(
    enabled: bool, force: bool, precision: Precision | None, path: PathLike | None
) -> _Setting:
    setting = _Setting(enabled, force, precision, _load(path if enabled else None, stacklevel=4))
    with _lock:
        _apply(setting)
        _settings.append(setting)
    return setting


def _close(setting: _Setting) -> None:
    with _lock:
        _settings.remove(setting)
        _apply(_settings[-1])


def _check_options(force: object, precision: object, tuning: object) -> None:
    check_bool("force", force)
    if precision is not None and not isinstance(precision, str):
        raise TypeError(f"precision must be None or a name such as 'ieee', not {precision!r}")
    if tuning is not None and not isinstance(tuning, str | os.PathLike):
        raise TypeError(f"tuning must be None or the path of a tuning file, not {tuning!r}")


def enable(
    *, force: bool = False, precision: Precision | None = None, tuning: PathLike | None = None
) -> None:
    """Routes PyTorch's CUDA products to our kernels, on every thread, forward and backward.

    A few classes of product stay with PyTorch, which is faster on them; :func:`routing_report`
    says which and why. Integer products, and all products under :func:`batch_invariant`, are
    always routed.

    Args:
        force: Route every product, whatever its speed.
        precision: The least accuracy of PyTorch's float32 and complex64 products, in place of its
            TF32 setting. One that PyTorch would make less exact is always routed. Calls of this
            package's own operators keep their own ``precision``.
        tuning: A file that :func:`tuning` has written, which is read now. It decides the products
            that it has, on the kind of GPU that it names, unless :func:`batch_invariant` is on.
    """
    _check_options(force, precision, tuning)
    call_untraced(_change, True, force, precision, tuning)


def disable() -> None:
    """Gives PyTorch its own kernels back."""
    call_untraced(_change, False, False, None, None)


def is_enabled() -> bool:
    """Whether routing is on."""
    return _settings[-1].enabled


@contextmanager
def enabled(
    enabled: bool = True,
    *,
    force: bool = False,
    precision: Precision | None = None,
    tuning: PathLike | None = None,
) -> Iterator[None]:
    """As :func:`enable`, or with False as :func:`disable`, until the block ends.

    Blocks nest, each with its own options, and the earlier setting comes back on exit, after an
    exception too. A CUDA graph keeps the kernels that were chosen when it was captured.
    """
    check_bool("enabled", enabled)
    _check_options(force, precision, tuning)
    setting = call_untraced(_open, enabled, force, precision, tuning)
    try:
        yield
    finally:
        call_untraced(_close, setting)
