"""Chooses the interpreter for the Makefile's goals, and installs what they lack.

The interpreter that runs this script is used if it has everything. Otherwise the missing packages
go into .venv, which also sees that interpreter's PyTorch, if there is one. So the user's own
environment never changes, and PyTorch is downloaded only where there is none.
"""

import argparse
import os
import re
import shutil
import site
import subprocess
import sys
import venv
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

VENV = Path(__file__).resolve().parents[1] / ".venv"
OLDEST_CMAKE = (3, 24)

# Module names, with what to install in their absence. PyTorch is the release that the published
# figures were measured with. The linters are pinned because their verdicts change.
BUILD = {"torch": "torch==2.11.0", "numpy": "numpy"}
BENCH = {"matplotlib": "matplotlib", "tqdm": "tqdm"}
MODELS = {"timm": "timm", "transformers": "transformers>=5.17"}
TEST = {
    **BENCH,
    **MODELS,
    "accelerate": "accelerate",
    "expecttest": "expecttest",
    "hypothesis": "hypothesis",
    "onnx": "onnx",
    "onnxscript": "onnxscript",
    "peft": "peft>=0.17",
    "pytest": "pytest",
    "setuptools": "setuptools",
    "wheel": "wheel",
    "xdist": "pytest-xdist",
}
LINT = {**BENCH, "mypy": "mypy==2.5.0", "ruff": "ruff==0.17.8"}
NEEDS = {
    "bench": BENCH,
    "bench-models": MODELS,
    "test": TEST,
    "lint": LINT,
    "format": LINT,
    "check": TEST | LINT,
}


def missing_modules(python: Path, modules: Iterable[str]) -> list[str]:
    script = (
        "import sys, importlib.util as u; print(*(m for m in sys.argv[1:] if not u.find_spec(m)))"
    )
    return subprocess.check_output([python, "-c", script, *modules], text=True).split()


def missing_build_tools(python: Path) -> list[str]:
    path = os.pathsep.join([str(python.parent), *os.get_exec_path()])
    missing = [] if shutil.which("ninja", path=path) else ["ninja"]
    cmake = shutil.which("cmake", path=path)
    banner = subprocess.check_output([cmake, "--version"], text=True) if cmake else ""
    version = tuple(int(number) for number in re.findall(r"\d+", banner)[:2])
    return missing if version >= OLDEST_CMAKE else [*missing, "cmake"]


def missing_packages(python: Path, needs: dict[str, str]) -> list[str]:
    return [needs[name] for name in missing_modules(python, needs)] + missing_build_tools(python)


def prepare_venv() -> Path:
    python = VENV / "bin" / "python"
    if not python.exists():
        print(f"Creating {VENV}", flush=True)
        venv.create(VENV, symlinks=True)
    if find_spec("torch") and Path(sys.prefix).resolve() != VENV.resolve():
        # --system-site-packages would not do: it skips an interpreter's own virtual environment.
        script = "import sysconfig; print(sysconfig.get_path('purelib'))"
        packages = Path(subprocess.check_output([python, "-c", script], text=True).strip())
        folders = [*site.getsitepackages(), site.getusersitepackages()]
        lines = [folder + "\n" for folder in folders if folder in sys.path]
        (packages / "outer_environment.pth").write_text("".join(lines))
    return python


def install(python: Path, packages: list[str]) -> bool:
    print("Installing", *packages, "into", VENV, flush=True)
    if missing_modules(python, ["pip"]):
        subprocess.run([python, "-m", "ensurepip"], stdout=subprocess.DEVNULL)
    if not missing_modules(python, ["torch"]):
        # timm needs torchvision, whose latest release would bring its own PyTorch.
        script = "from importlib.metadata import version; print('torch==' + version('torch'))"
        packages = [*packages, subprocess.check_output([python, "-c", script], text=True).strip()]
    # Compiling every module in advance takes minutes, and few of them are ever imported.
    options = ["--no-compile", "--progress-bar=off", "--retries=2"]
    return subprocess.run([python, "-m", "pip", "install", *options, *packages]).returncode == 0


def choose_interpreter(needs: dict[str, str]) -> Path:
    python = Path(sys.executable)
    if not missing_packages(python, needs):
        return python
    python = prepare_venv()
    missing = missing_packages(python, needs)
    if missing and not install(python, missing):
        if missing_modules(python, ["torch"]):
            sys.exit(
                "PyTorch is missing and could not be installed. If another interpreter has it:\n"
                "  make test PYTHON=/path/to/python"
            )
        # Probably offline. The build needs few of them, and a step that does will name its own.
        print("Could not install", *missing, "- going on with what is there.")
    return python


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--output", type=Path, required=True, help="receives the interpreter's path"
    )
    parser.add_argument("goals", nargs="*", help="the goals that make was given")
    arguments = parser.parse_args()

    needs = dict(BUILD)
    for goal in arguments.goals:
        needs |= NEEDS.get(goal, {})
    python = choose_interpreter(needs)
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    arguments.output.write_text(f"{python}\n")


if __name__ == "__main__":
    main()
