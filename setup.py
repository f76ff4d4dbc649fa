"""Drives CMake, which holds every source and flag. docs/install.md lists the settings."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
# Kept between runs and shared with the Makefile, so that a second build compiles what changed.
BUILD = ROOT / "build" / "cmake"


class BuildWithCMake(build_ext):
    def run(self) -> None:
        # pip may have put cmake and ninja beside an interpreter whose environment is not active.
        path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        if not shutil.which("cmake", path=path):
            sys.exit("torch_gemm is built with CMake. Install it with:\n  pip install cmake ninja")
        environment = {**os.environ, "PATH": path}
        if shutil.which("ninja", path=path):
            environment.setdefault("CMAKE_GENERATOR", "Ninja")

        destination = ROOT if self.inplace else Path(self.build_lib).resolve()
        # Every option is passed each time, or the kept folder would remember an earlier value.
        options = {
            "Python_EXECUTABLE": sys.executable,
            "MYGEMM_ARCH_LIST": os.environ.get("TORCH_CUDA_ARCH_LIST", ""),
            "MYGEMM_CUDA": os.environ.get("MYGEMM_CUDA") or "AUTO",
            "MYGEMM_PACKAGE_DIR": str(destination / "torch_gemm"),
            "MYGEMM_STRICT": os.environ.get("MYGEMM_STRICT") or "OFF",
            "MYGEMM_TESTS": "OFF",
            "MYGEMM_TORCH": "ON",
        }
        definitions = [f"-D{name}={value}" for name, value in options.items()]
        jobs = os.environ.get("MAX_JOBS") or str(len(os.sched_getaffinity(0)))
        failure = "torch_gemm could not be built; the reason is above."
        if BUILD.exists():
            failure += (
                " The build folder remembers its own path and those of the tools. If one has moved,"
                f" run:\n  rm -r {BUILD}"
            )
        for arguments in (
            ["-S", str(ROOT), "-B", str(BUILD), *definitions],
            ["--build", str(BUILD), "--target", "mygemm_package", "--parallel", jobs],
        ):
            # A traceback would only push CMake's own explanation off the screen.
            if subprocess.run(["cmake", *arguments], env=environment).returncode != 0:
                sys.exit(failure)

    def get_ext_filename(self, fullname: str) -> str:
        # A plain shared library rather than a Python module, so its name has no interpreter tag.
        return str(Path(*fullname.split("."))) + ".so"


setup(
    ext_modules=[Extension("torch_gemm.libmygemm", sources=[])],
    cmdclass={"build_ext": BuildWithCMake},
)
