"""The tuning file: what it holds, which GPU it is for, and reading and writing it."""

import contextlib
import dataclasses
import fcntl
import functools
import json
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch

from torch_gemm import _library
from torch_gemm._version import __version__

PathLike = str | os.PathLike[str]

FORMAT = 1
MAX_BYTES = 8 << 20  # About 50,000 entries.

# An entry's choice is one of these, or the name of a plan.
PYTORCH = "pytorch"
DEFAULT = "default"


class Gpu(NamedTuple):
    name: str
    sms: int  # Tells apart slices of one GPU, and models that share a name.
    code: str  # Which of the library's builds runs on it, as nvcc names them.

    def __str__(self) -> str:
        return f"{self.name} ({self.sms} SMs, {self.code} code)"


class Product(NamedTuple):
    kind: str
    batch: int
    m: int
    n: int
    k: int

    def __str__(self) -> str:
        batch = f"{self.batch} of " if self.batch != 1 else ""
        return f"{batch}{self.m}x{self.n}x{self.k} {self.kind}"


class Entry(NamedTuple):
    choice: str
    microseconds: float
    pytorch_microseconds: float | None  # None where PyTorch has no such product.


@dataclasses.dataclass(frozen=True, eq=False)
class TuningFile:
    path: PathLike
    gpu: Gpu | None  # None until it has an entry.
    entries: dict[Product, Entry]

    @functools.cached_property
    def lost_plans(self) -> set[str]:
        choices = {entry.choice for entry in self.entries.values()}
        return {choice for choice in choices if not torch.ops.mygemm._is_known_choice(choice)}

    def complaint(self, gpus: Iterable[Gpu]) -> str | None:
        """Why some or all of it is of no use on these GPUs."""
        gpus = set(gpus)
        if self.gpu and self.gpu not in gpus:
            here = " or ".join(sorted(map(str, gpus))) or "a machine without a GPU"
            return f"{self.path} is for {self.gpu}, not for {here}. It is neither used nor changed."
        if self.lost_plans:
            return (
                f"{self.path} names plans that torch_gemm {__version__} does not have, such as "
                f"{min(self.lost_plans)!r}. Their entries are kept, but follow the default rule. "
                "Tune into a new file to replace them."
            )
        return None


def visible_gpus(cpu_too: bool) -> dict[int, Gpu]:
    """By device index. It makes no CUDA context, which would take memory on other ranks' GPUs."""
    gpus = {-1: Gpu("CPU", 1, "CPU")} if cpu_too else {}
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        gpu = torch.cuda.get_device_properties(index)
        code = code_for(10 * gpu.major + gpu.minor, _library.architectures())
        gpus[index] = Gpu(gpu.name, gpu.multi_processor_count, code)
    return gpus


def code_for(capability: int, architectures: Sequence[str]) -> str:
    """The driver takes the latest machine code of the GPU's generation, or else the latest PTX."""
    usable = []
    for architecture in architectures:
        number, _, form = architecture.partition("-")
        is_real = form == "real"
        if int(number) <= capability and (not is_real or int(number) // 10 == capability // 10):
            usable.append((is_real, int(number), f"{'sm' if is_real else 'compute'}_{number}"))
    return max(usable)[-1] if usable else "no"


def read(path: PathLike) -> TuningFile:
    """Raises a ValueError that names the cause if it is no tuning file."""
    with open(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    try:
        if not data:
            raise ValueError("it is empty")
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        return _parse(path, json.loads(data))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} cannot be read as a tuning file: {error}") from None


def _parse(path: PathLike, document: object) -> TuningFile:
    version = _field(document, "format", int, "the file")
    if version != FORMAT:
        raise ValueError(f"its format is {version}, and torch_gemm {__version__} reads {FORMAT}")
    items = _field(document, "entries", list, "the file")
    if not items and cast(dict[str, object], document).get("gpu") is None:
        return TuningFile(path, None, {})
    gpu = _field(document, "gpu", dict, "the file")
    identity = Gpu(*(_field(gpu, key, form, '"gpu"') for key, form in Gpu.__annotations__.items()))
    checked_kind = functools.cache(torch.ops.mygemm._checked_kind.default)
    entries: dict[Product, Entry] = {}
    for number, item in enumerate(items, start=1):
        field = functools.partial(_field, item, where=f"entry {number}")
        sizes = (field(key, int) for key in ("batch", "m", "n", "k"))
        product = Product(checked_kind(field("product", str)), *sizes)
        has_rival = item.get("pytorch_microseconds") is not None
        rival = field("pytorch_microseconds", float) if has_rival else None
        entries[product] = Entry(field("choice", str), field("microseconds", float), rival)
    return TuningFile(path, identity, entries)


_VALID: dict[type, tuple[str, Any]] = {
    int: ("a whole number from 1 to 2^31 - 1", lambda x: type(x) is int and 0 < x < 2**31),
    float: ("a time", lambda x: type(x) in (int, float) and 0 <= x < 1e15),
    str: ("text", lambda x: type(x) is str and x.isprintable()),
    dict: ("an object", lambda x: type(x) is dict),
    list: ("a list", lambda x: type(x) is list),
}


def _field(holder: object, key: str, form: type, where: str) -> Any:
    if not isinstance(holder, dict) or key not in holder:
        raise ValueError(f'{where} has no "{key}"')
    description, is_valid = _VALID[form]
    if not is_valid(holder[key]):
        found = json.dumps(holder[key])
        raise ValueError(f'"{key}" in {where} must be {description}, not {found:.40}')
    return holder[key]


def read_if_written(path: Path) -> TuningFile:
    """One that is missing, or has no bytes as from `mktemp`, has no entries."""
    return read(path) if _is_written(path) else TuningFile(path, None, {})


def _is_written(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def check_can_add_to(path: Path) -> None:
    """Writing replaces the file, which would also do away with a device or a read-only file."""
    if path.exists():
        if not path.is_file():
            raise ValueError(f"{path} cannot be a tuning file: it is not a regular file")
        if not path.stat().st_mode & stat.S_IWUSR:
            raise PermissionError(f"{path} is read-only, so tuning cannot add to it")
    elif not path.parent.is_dir():
        raise FileNotFoundError(f"{path} cannot be made: there is no folder {path.parent}")
    with _locked(path):
        read_if_written(path)


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The lock has a file of its own, since the data's is replaced. Closing releases it."""
    with path.with_name(f".{path.name}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def add_entries(path: Path, gpu: Gpu | None, entries: dict[Product, Entry]) -> TuningFile:
    """Returns what the file then holds. Nothing that it had is changed, its GPU included."""
    with _locked(path):
        stored = read_if_written(path)
        if stored.gpu not in (None, gpu) or (not entries and _is_written(path)):
            return stored
        merged = TuningFile(path, gpu if entries else None, entries | stored.entries)
        data = _text_of(merged).encode()
        if len(data) > MAX_BYTES:
            raise ValueError(f"{path} would grow beyond {MAX_BYTES >> 20} MiB. Use a new file.")
        _replace(path, data)
        return merged


def _replace(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _text_of(file: TuningFile) -> str:
    """With a line for each entry, so that a diff can be read."""
    head = {
        "format": FORMAT,
        "torch_gemm": __version__,
        "torch": torch.__version__,
        "gpu": file.gpu._asdict() if file.gpu else None,
    }
    entries = (
        {"product": kind, "batch": batch, "m": m, "n": n, "k": k, **entry._asdict()}
        for (kind, batch, m, n, k), entry in sorted(file.entries.items())
    )
    fields = "".join(f'  "{key}": {json.dumps(value)},\n' for key, value in head.items())
    lines = ",\n".join(f"    {json.dumps(entry)}" for entry in entries)
    return f'{{\n{fields}  "entries": [\n{lines}\n  ]\n}}\n'


def install(file: TuningFile, devices: Sequence[int]) -> None:
    """Makes it the file that routing consults on these devices."""
    entries = file.entries.values()
    torch.ops.mygemm._use_tuning(
        devices,
        [product.kind for product in file.entries],
        [size for product in file.entries for size in product[1:]],
        ["" if entry.choice in file.lost_plans else entry.choice for entry in entries],
        [entry.microseconds for entry in entries],
    )
