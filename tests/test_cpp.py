"""C++ programs, built against the CMake package as a user's are.

The package is that of the imported torch_gemm, unless MYGEMM_PREFIX names an installed one.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

import torch_gemm

ROOT = Path(__file__).resolve().parents[1]
PREFIX = os.environ.get("MYGEMM_PREFIX") or torch_gemm.cmake_prefix_path

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="cmake is not on PATH")
needs_blas = pytest.mark.skipif(
    not Path(torch_gemm.__file__).with_name("libmygemm_blas.so").exists(),
    reason="torch_gemm was built without CUDA",
)


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build(source, folder, *options):
    run("cmake", "-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={PREFIX}", *options)
    run("cmake", "--build", folder)


def write_example(heading, folder):
    """Writes the project under a heading of docs/cpp.md, and returns what it says it prints."""
    section = (ROOT / "docs" / "cpp.md").read_text().partition(f"## {heading}\n")[2]
    for language, name in (("cmake", "CMakeLists.txt"), ("cpp", "example.cpp")):
        code = re.search(rf"```{language}\n(.*?)```", section, flags=re.DOTALL)[1]
        (folder / name).write_text(code)
    return re.search(r"std::cout.*// (.*\n)", code)[1]


def test_libtorch_programs(tmp_path):
    printed = write_example("In a LibTorch program", tmp_path)
    # One project for both, since finding LibTorch takes as long as compiling against it.
    with (tmp_path / "CMakeLists.txt").open("a") as project:
        project.write(
            f'add_executable(operators "{ROOT}/tests/programs/operators.cpp")\n'
            "target_link_libraries(operators PRIVATE mygemm::torch)\n"
        )
    build(tmp_path, tmp_path / "build")
    assert run(tmp_path / "build" / "example") == printed
    assert "Every operator agrees" in run(tmp_path / "build" / "operators")

    # On another machine the folders that the libraries were built against are gone.
    moved = tmp_path / "moved"
    moved.mkdir()
    for library in re.findall(r"=> (\S*libmygemm\S*)", run("ldd", tmp_path / "build" / "example")):
        script = tmp_path / "move.cmake"
        script.write_text(f'file(RPATH_REMOVE FILE "{shutil.copy(library, moved)}")')
        run("cmake", "-P", script)
    assert (moved / "libmygemm.so").exists()
    assert run("env", f"LD_LIBRARY_PATH={moved}", tmp_path / "build" / "example") == printed


def build_comparison(folder):
    wheels = Path(torch.__file__).parents[1] / "nvidia"
    hints = ";".join(str(wheel) for wheel in wheels.glob("cu*"))
    build(ROOT / "tests" / "programs", folder, f"-DCUBLAS_HINTS={hints}")
    return folder / "against_cublas"


@needs_blas
def test_blas_programs_build_without_pytorch(tmp_path):
    write_example("Without PyTorch", tmp_path)
    build(tmp_path, tmp_path / "build")
    for program in (tmp_path / "build" / "example", build_comparison(tmp_path / "comparison")):
        libraries = run("ldd", program)
        assert "libmygemm_blas.so => /" in libraries
        assert not re.search("libtorch|libc10|libpython|not found", libraries)


@needs_blas
@pytest.mark.gpu
def test_blas_example_runs(tmp_path):
    printed = write_example("Without PyTorch", tmp_path)
    build(tmp_path, tmp_path / "build")
    assert run(tmp_path / "build" / "example") == printed


@needs_blas
@pytest.mark.gpu
def test_blas_equals_cublas(tmp_path):
    assert re.fullmatch(r"0 of \d{3,} checks failed\n", run(build_comparison(tmp_path)))


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("find_package(mygemm REQUIRED COMPONENTS lapack)", "has no component lapack"),
        (
            "add_library(torch INTERFACE)\nset(Torch_VERSION 2.1.0)\n"
            "find_package(mygemm REQUIRED COMPONENTS torch)",
            "but this is LibTorch 2.1.0",
        ),
    ],
)
def test_unsuitable_package(tmp_path, lines, reason):
    (tmp_path / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.24)\nproject(example LANGUAGES CXX)\n{lines}\n"
    )
    with pytest.raises(AssertionError, match=reason.replace(" ", r"\s+")):
        build(tmp_path, tmp_path / "build")
