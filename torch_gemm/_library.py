"""Loads the compiled library, whose static initialisers register the operators."""

import json
from pathlib import Path

import torch

_PACKAGE = Path(__file__).resolve().parent
_LIBRARY = _PACKAGE / "libmygemm.so"
_BUILD_RECORD = _PACKAGE / "libmygemm.json"

cmake_prefix_path = str(_PACKAGE / "share" / "cmake")
"""As ``CMAKE_PREFIX_PATH``, lets a C++ project call ``find_package(mygemm)``."""


def load() -> None:
    """Loads the library, or raises an ImportError with the command that mends it."""
    if not _LIBRARY.exists():
        raise ImportError(f"torch_gemm is not built: {_LIBRARY} is missing. {_remedy()}")
    if _BUILD_RECORD.exists():
        _check_pytorch(json.loads(_BUILD_RECORD.read_text()))
    try:
        torch.ops.load_library(str(_LIBRARY))
    except OSError as error:
        cause = error.__cause__ or error
        raise ImportError(f"torch_gemm could not load its library: {cause}. {_remedy()}") from error


def architectures() -> list[str]:
    """Those in the library, such as "90-real" for machine code and "80-virtual" for PTX."""
    listed = json.loads(_BUILD_RECORD.read_text())["architectures"]
    return listed.split(";") if listed else []


def _check_pytorch(record: dict[str, str]) -> None:
    # PyTorch has no stable C++ ABI. Under another release the library fails on an undefined
    # symbol at best, and misreads a structure at worst.
    built = (record["torch"], record["torch_cuda"])
    running = (str(torch.__version__), torch.version.cuda or "")
    if _abi(*built) != _abi(*running):
        raise ImportError(
            f"torch_gemm was built against {_describe(*built)}, "
            f"but this is {_describe(*running)}. {_remedy()}"
        )


def _abi(version: str, cuda_version: str) -> tuple[str, str]:
    """The release without its local label, and CUDA's major version."""
    return version.partition("+")[0], cuda_version.partition(".")[0]


def _describe(version: str, cuda_version: str) -> str:
    return f"PyTorch {version} ({f'CUDA {cuda_version}' if cuda_version else 'no CUDA'})"


def _remedy() -> str:
    checkout = _PACKAGE.parent
    if (checkout / "CMakeLists.txt").exists():
        return (
            f"Build this checkout with:\n  make -C {checkout} build\n"
            "To import a copy that pip has installed, start Python in another folder."
        )
    return (
        "Rebuild it with:\n  pip install --no-build-isolation --no-cache-dir --no-deps "
        "--force-reinstall <the folder, URL or sdist of torch_gemm>"
    )
