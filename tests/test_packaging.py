"""Building, installing and loading, and what a user is told when one of them cannot work."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torch_gemm

ROOT = Path(__file__).resolve().parents[1]

needs_cmake = pytest.mark.skipif(not shutil.which("cmake"), reason="cmake is not on PATH")


def run(*command, cwd=None, **variables):
    """Returns the exit status, and the output with CMake's line wrapping undone."""
    settings = ("MYGEMM_", "TORCH_CUDA_ARCH_LIST", "CUDACXX")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(settings)}
    result = subprocess.run(
        command, cwd=cwd, env=environment | variables, capture_output=True, text=True
    )
    return result.returncode, " ".join((result.stdout + result.stderr).split())


def files_under(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def parse_arch_list(folder, arch_list, nvcc="75;80;86;87;89;90;100;110;120", gpus=""):
    script = folder / "parse.cmake"
    script.write_text(f"""
        cmake_minimum_required(VERSION 3.24)
        include("{ROOT}/cmake/Architectures.cmake")
        set(TORCH_VISIBLE_GPUS "{gpus}")
        mygemm_parse_arch_list("{arch_list}" "{nvcc}" result)
        message("[${{result}}]")""")
    return run("cmake", "-P", script)


@needs_cmake
@pytest.mark.parametrize(
    ("arch_list", "expected"),
    [
        ("9.0", "90-real"),
        ("9.0a;9.0", "90-real"),
        ("7.5+PTX", "75-real;75-virtual"),
        ("compute_80", "80-virtual"),
        ("12.0, 8.6 10.0a", "86-real;100-real;120-real"),
        ("Ampere;Hopper", "80-real;86-real;86-virtual;90-real;90-virtual"),
        ("Ampere+Tegra", "87-real"),
        ("Ampere+Tegra+PTX\tHopper+PTX", "87-real;87-virtual;90-real;90-virtual"),
        ("Blackwell+Tegra Blackwell", "100-real;110-real;120-real;120-virtual"),
        ("8.6(8.0) 12.0f+PTX", "86-real;120-real;120-virtual"),
        ("Common", "80-real;86-real;89-real;90-real;100-real;120-real"),
    ],
)
def test_arch_list(tmp_path, arch_list, expected):
    status, output = parse_arch_list(tmp_path, arch_list)
    assert status == 0
    assert output == f"[{expected}]"


@needs_cmake
@pytest.mark.parametrize(
    ("arch_list", "expected", "skipped"),
    [
        ("5.2 7.0 8.0", "80-real", ["5.2", "7.0"]),
        ("Pascal 8.0", "80-real", ["6.0 of Pascal", "6.1 of Pascal"]),
        ("Volta;Turing;Ampere", "75-real;75-virtual;80-real;86-real;86-virtual", ["7.0 of Volta"]),
        ("Kepler+Tesla;Volta+Tegra;9.0", "90-real", ["3.7 of Kepler+Tesla", "7.2 of Volta+Tegra"]),
        ("9.0 12.0+PTX", "90-real", ["12.0+PTX"]),
        (
            "All",
            "75-real;75-virtual;80-real;86-real;86-virtual;89-real;89-virtual;90-real;90-virtual",
            ["10.0 of All", "12.0+PTX of All"],
        ),
    ],
)
def test_arch_list_says_what_it_skips(tmp_path, arch_list, expected, skipped):
    status, output = parse_arch_list(tmp_path, arch_list, nvcc="50;60;70;75;80;86;89;90")
    assert status == 0
    assert f"[{expected}]" in output
    assert re.findall("Leaving out (.*?):", output) == skipped


@needs_cmake
def test_a_name_follows_the_toolkits_numbering(tmp_path):
    assert parse_arch_list(tmp_path, "Blackwell+Tegra", nvcc="90;100;101;120") == (0, "[101-real]")


@needs_cmake
@pytest.mark.parametrize("arch_list", ["", "native", "Auto"])
@pytest.mark.parametrize(
    ("gpus", "expected"),
    [
        ("8.6 9.0", r"^\[86-real;90-real\]$"),
        ("7.0 9.0", r"Leaving out 7.0 .*\[90-real\]"),
        ("10.3", r"10.3: using 10.0\+PTX \[100-real;100-virtual\]"),
        ("", r"No GPU was detected.*\[75-real;80-real;90-real;90-virtual\]"),
    ],
)
def test_arch_list_of_the_visible_gpus(tmp_path, arch_list, gpus, expected):
    status, output = parse_arch_list(tmp_path, arch_list, gpus=gpus)
    assert status == 0
    assert re.search(expected, output), output


@needs_cmake
@pytest.mark.parametrize(
    ("arch_list", "reason"),
    [
        ("90", 'holds "90"'),
        ("8.0 sm_90", 'holds "sm_90"'),
        ("9.9", "cannot compile for 9.9"),
        ("Ampere+Tesla", 'holds "Ampere+Tesla"'),
        ("7.0", "no GPU of capability 7.5 or later"),
        ("Maxwell Pascal", "no GPU of capability 7.5 or later"),
    ],
)
def test_bad_arch_list(tmp_path, arch_list, reason):
    status, output = parse_arch_list(tmp_path, arch_list)
    assert status != 0
    assert reason in output
    assert "export TORCH_CUDA_ARCH_LIST=" in output


def configure_against(folder, cuda_version, version="2.11.0", headers="torch/include", **variables):
    """Configures against a stand-in for PyTorch, so that any kind of it can be tried anywhere."""
    for part in ("torch", f"{headers}/ATen", f"{headers}/torch/csrc/api/include"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    (folder / "torch" / "version.py").write_text(f"cuda = {cuda_version!r}")
    (folder / "torch" / "cuda.py").write_text("def is_available(): return False")
    (folder / "torch" / "__init__.py").write_text(
        "from . import cuda, version\n"
        f"__version__ = {version!r}\n"
        "def compiled_with_cxx11_abi(): return True\n"
    )
    options = [f"-DPython_EXECUTABLE={sys.executable}", "-DMYGEMM_TESTS=OFF"]
    build = folder / "build"
    return run("cmake", "-S", ROOT, "-B", build, *options, PYTHONPATH=str(folder), **variables)


@needs_cmake
def test_cpu_only_pytorch_needs_no_nvcc(tmp_path):
    status, output = configure_against(tmp_path, None, CUDA_HOME=str(tmp_path))
    assert status == 0, output
    commands = (tmp_path / "build" / "compile_commands.json").read_text()
    assert "/mygemm.dir/" in commands
    assert "MYGEMM_WITH_CUDA" not in commands
    assert '.cu"' not in commands


def binding_command(folder):
    commands = json.loads((folder / "build" / "compile_commands.json").read_text())
    return next(entry["command"] for entry in commands if "/mygemm.dir/" in entry["file"])


@needs_cmake
def test_pytorch_as_conda_lays_it_out(tmp_path):
    for part in ("torch/lib", "prefix/lib"):
        (tmp_path / part).mkdir(parents=True)
    (tmp_path / "prefix/lib/libtorch_cpu.so").touch()
    (tmp_path / "torch/lib/libtorch_cpu.so").symlink_to("../../prefix/lib/libtorch_cpu.so")
    status, output = configure_against(tmp_path, None, headers="prefix/include")
    assert status == 0, output
    assert f"-isystem {tmp_path}/prefix/include " in binding_command(tmp_path)


@needs_cmake
@pytest.mark.parametrize(
    ("stand_in", "reason"),
    [
        ({"version": "2.9.1+cpu"}, r"needs PyTorch 2\.10 or later, but .* has 2\.9\.1\+cpu"),
        ({"headers": "elsewhere"}, r"has no C\+\+ headers in .*/torch/include"),
    ],
)
def test_unsuitable_pytorch(tmp_path, stand_in, reason):
    status, output = configure_against(tmp_path, None, **stand_in)
    assert status != 0
    assert re.search(reason, output), output


@needs_cmake
def test_another_pytorch_at_the_same_path_recompiles_the_binding(tmp_path):
    commands = set()
    for version in ("2.11.0", "2.10.0a0+git1234567"):
        status, output = configure_against(tmp_path, None, version)
        assert status == 0, output
        commands.add(binding_command(tmp_path))
    assert len(commands) == 2


@needs_cmake
@pytest.mark.parametrize(("version", "standard"), [("2.13.0", 17), ("2.14.0a0+git1234567", 20)])
def test_programs_get_the_standard_that_pytorch_needs(tmp_path, version, standard):
    status, output = configure_against(tmp_path, None, version)
    assert status == 0, output
    assert f"-std=c++{standard} " in binding_command(tmp_path)
    package = (tmp_path / "build" / "for_python" / "mygemmConfig.cmake").read_text()
    assert f'libmygemm.so torch "cxx_std_{standard}"' in package


@needs_cmake
def test_missing_nvcc(tmp_path):
    status, output = configure_against(tmp_path, "13.0", CUDA_HOME=str(tmp_path))
    assert status != 0
    assert f"need nvcc, and there is none at {tmp_path}/bin/nvcc" in output
    assert "export CUDA_HOME=/usr/local/cuda-13.0" in output


@needs_cmake
@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH")
def test_nvcc_of_another_major_version(tmp_path):
    status, output = configure_against(tmp_path, "10.2", CUDACXX=shutil.which("nvcc"))
    assert status != 0
    assert "but PyTorch 2.11.0 uses CUDA 10.2" in output


@needs_cmake
def test_nvcc_that_is_too_old(tmp_path):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text("#!/bin/sh\necho 'Cuda compilation tools, release 12.4, V12.4.131'\n")
    nvcc.chmod(0o755)
    status, output = configure_against(tmp_path, "12.8", CUDACXX=str(nvcc))
    assert status != 0
    assert "is from CUDA 12.4, but the kernels need 12.6 or later" in output
    assert "Install the CUDA Toolkit 12.8" in output


@needs_cmake
def test_pytorch_hidden_from_the_build(tmp_path):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError('torch')")
    python = f"-DPython_EXECUTABLE={sys.executable}"
    status, output = run("cmake", "-S", ROOT, "-B", tmp_path, python, PYTHONPATH=str(tmp_path))
    assert status != 0
    assert "pip install --no-build-isolation" in output


def test_extras_are_what_the_makefile_installs():
    tomllib = pytest.importorskip("tomllib")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    needs = runpy.run_path(str(ROOT / "tools" / "environment.py"))["TEST"]
    assert {*extras["bench"], *extras["test"]} == {"torch_gemm[bench]", "numpy", *needs.values()}


@needs_cmake
def test_a_build_folder_from_another_place_is_named(tmp_path):
    pytest.importorskip("setuptools")
    for name in ("setup.py", "CMakeLists.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "build" / "cmake").mkdir(parents=True)
    (tmp_path / "build/cmake/CMakeCache.txt").write_text("CMAKE_CACHEFILE_DIR:INTERNAL=/moved\n")
    status, output = run(sys.executable, "setup.py", "build_ext", cwd=tmp_path)
    assert status != 0
    assert f"rm -r {tmp_path}/build/cmake" in output


def load_from(package, *, library=None, **record):
    """Runs a copy of the loader beside the given library, built against the given PyTorch."""
    package.mkdir()
    shutil.copy(ROOT / "torch_gemm" / "_library.py", package)
    if library is not None:
        (package / "libmygemm.so").write_bytes(library)
    running = {"torch": str(torch.__version__), "torch_cuda": torch.version.cuda or ""}
    (package / "libmygemm.json").write_text(json.dumps(running | record))
    runpy.run_path(str(package / "_library.py"))["load"]()


def test_unbuilt_checkout(tmp_path):
    (tmp_path / "CMakeLists.txt").touch()
    with pytest.raises(ImportError, match=r"(?s)is not built.*make -C .* build.*another folder"):
        load_from(tmp_path / "torch_gemm")


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        ({"torch": "2.1.0+cu121"}, r"built against PyTorch 2\.1\.0\+cu121 .* but this is PyTorch"),
        ({"torch_cuda": "10.2"}, r"\(CUDA 10\.2\), but this is PyTorch"),
        ({}, "could not load its library: .*file too short"),
    ],
)
def test_unusable_library(tmp_path, record, reason):
    with pytest.raises(ImportError, match=f"(?s){reason}.*pip install --no-build-isolation"):
        load_from(tmp_path / "torch_gemm", library=b"damaged", **record)


@needs_cmake
def test_sdist_is_complete_and_installs(tmp_path):
    # Importing pip, or even finding it, breaks a later import of setuptools, which Inductor makes.
    if run(sys.executable, "-m", "pip", "--version")[0] != 0:
        pytest.skip("pip is not installed")
    checkout, site = tmp_path / "checkout", tmp_path / "site"
    leftovers = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, checkout, ignore=leftovers)
    script = "from setuptools import build_meta; build_meta.build_sdist('dist')"
    status, output = run(sys.executable, "-c", script, cwd=checkout)
    assert status == 0, output
    (archive,) = (checkout / "dist").iterdir()
    subprocess.run(["tar", "-xf", archive, "-C", tmp_path], check=True)
    source = tmp_path / archive.name.removesuffix(".tar.gz")
    version = torch_gemm.__version__
    assert f"\nVersion: {version}\n" in (source / "PKG-INFO").read_text()

    for folder in ("cmake", "csrc", "tools"):
        assert files_under(source / folder) == files_under(checkout / folder)
    assert not list(source.rglob("libmygemm.so"))

    # The real sources take minutes to compile; .ci/run installs those.
    shutil.rmtree(source / "csrc")
    shutil.copytree(checkout / "csrc" / "mygemm", source / "csrc" / "mygemm")
    (source / "csrc" / "binding").mkdir()
    (source / "csrc" / "binding" / "announce.cpp").write_text(
        '#include <cstdio>\nconst int printed = std::puts("the library was loaded");\n'
    )
    (source / "torch_gemm" / "__init__.py").write_text("from ._library import load\nload()\n")
    # As an earlier build with CUDA leaves it.
    built = source / "build" / "lib"
    (source / "setup.cfg").write_text(f"[build]\nbuild_lib = {built}\n")
    (built / "torch_gemm").mkdir(parents=True)
    (built / "torch_gemm" / "libmygemm_blas.so").touch()
    pip = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-deps"]
    status, output = run(*pip, "--no-index", "--target", site, source, MYGEMM_CUDA="OFF")
    assert status == 0, output

    record = json.loads((site / "torch_gemm" / "libmygemm.json").read_text())
    assert record["torch"] == torch.__version__
    assert (site / f"torch_gemm-{version}.dist-info").is_dir()
    assert runpy.run_path(str(site / "torch_gemm" / "_version.py"))["__version__"] == version
    for_cmake = (site / "torch_gemm/share/cmake/mygemm/mygemmConfigVersion.cmake").read_text()
    assert version.startswith(re.search(r'set\(PACKAGE_VERSION "(\d+\.\d+\.\d+)"', for_cmake)[1])
    for_cpp = {Path("include/mygemm/operators.h"), Path("share/cmake/mygemm/mygemmConfig.cmake")}
    assert for_cpp <= files_under(site / "torch_gemm")
    assert not (site / "torch_gemm" / "libmygemm_blas.so").exists()
    status, output = run(sys.executable, "-c", "import torch_gemm", cwd=site)
    assert status == 0, output
    assert "the library was loaded" in output
