"""Each check that CI relies on passes good input and fails on the fault that it is there for."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ROOT / "tools"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on PATH")


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def check_layers(root, path, text):
    (root / path).parent.mkdir(parents=True)
    (root / path).write_text(text + "\n")
    return run(sys.executable, TOOLS / "check_layers.py", root)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("planner/a.cpp", '#include "kernels/simt/tiled/spec.h"'),
        ("runtime/a.cpp", '#include "kernels/launch.h"\n#include <cuda_runtime_api.h>'),
        ("binding/a.cpp", '#include <ATen/ops/mm.h>\n#include "runtime/gemm.h"'),
        ("ptx/a.cuh", 'asm volatile("trap;");'),
        ("kernels/simt/tiled/a.cu", '// No asm here.\n/*\n#include "runtime/gemm.h"\n*/'),
    ],
)
def test_layers_allow(tmp_path, path, text):
    result = check_layers(tmp_path, path, text)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("path", "text", "reason"),
    [
        ("core/a.h", '#include "layout/swizzle.h"', "core may not depend on layout"),
        ("core/a.h", "#include <planner/planner.h>", "core may not depend on planner"),
        ("core/a.h", '#include "core/../planner/planner.h"', "by their path from csrc/"),
        ("core/a.h", "#include <cuda_fp16.h>", "core must build without CUDA"),
        ("planner/a.cpp", '#include "kernels/launch.h"', "planner may not depend on kernels"),
        ("kernels/simt/tiled/spec.h", '#include "kernels/launch.h"', "spec may not depend"),
        ("kernels/hopper/scheduler.h", '#include "kernels/hopper/setup.h"', "spec may not depend"),
        (
            "kernels/simt/tiled/a.cu",
            '#include "planner/planner.h"',
            "kernels may not depend on planner",
        ),
        ("kernels/simt/tiled/a.cu", '#include "spec.h"', "by their path from csrc/"),
        ("kernels/simt/tiled/a.cu", 'asm volatile("trap;");', "inline assembly belongs in ptx/"),
        (
            "kernels/simt/tiled/a.h",
            '#include "ptx/copy.cuh"',
            "host code may not include device code",
        ),
        ("runtime/a.cpp", "#include <c10/core/Device.h>", "only binding/ may include PyTorch"),
        ("runtime/a.cpp", "#include <cublas_v2.h>", "no vendor GEMM"),
        ("mygemm/blas.h", "#include <c10/core/Device.h>", "only binding/ may include PyTorch"),
        ("mygemm/blas.h", '#include "core/dtype.h"', "mygemm may not depend on core"),
        ("helpers/a.h", "", "is in none of the layers"),
    ],
)
def test_layers_refuse(tmp_path, path, text, reason):
    result = check_layers(tmp_path, path, text)
    assert result.returncode == 1
    assert f"{path}:1: " in result.stderr
    assert reason in result.stderr


@needs("c++")
@pytest.mark.parametrize(
    ("source", "soname", "reason"),
    [
        ("int f() { return 1; }", "libcudart.so.13", None),
        ("int f() { return 1; }", "libcublasLt.so.13", "refers to cuBLAS"),
        ("int f() { return 1; }", "libcuda.so.1", "links libcuda.so"),
        ('extern "C" int cublasGemmEx() { return 0; }', "libother.so", "cublasGemmEx"),
        (
            "namespace at::cuda::blas { void gemm(); } void f() { at::cuda::blas::gemm(); }",
            "libother.so",
            "refers to cuBLAS",
        ),
        ("char table[30000000] = {1};", "libother.so", "must stay under 30 MB"),
    ],
)
def test_library_check(tmp_path, source, soname, reason):
    link = ["c++", "-std=c++17", "-shared", "-fPIC", "-Wl,--no-as-needed"]
    dependency, library = tmp_path / "dependency.so", tmp_path / "library.so"
    run(*link, f"-Wl,-soname,{soname}", "-o", dependency, "-xc++", "-", input="", check=True)
    run(*link, dependency, "-o", library, "-xc++", "-", input=source, check=True)

    result = run(sys.executable, TOOLS / "check_library.py", library)
    assert result.returncode == (1 if reason else 0)
    assert (reason or "") in result.stderr


@needs("clang-tidy")
@pytest.mark.parametrize(("divisor", "status"), [("2.0", 0), ("2", 1)])
@pytest.mark.parametrize("compiled", ["csrc/binding/half.cpp", "unity_0_cxx.cxx"])
def test_clang_tidy(tmp_path, compiled, divisor, status):
    source = tmp_path / "csrc/binding/half.cpp"
    source.parent.mkdir(parents=True)
    source.write_text(f"double half(int x) {{ return x / {divisor}; }}\n")
    (tmp_path / "unity_0_cxx.cxx").write_text(f'#include "{source}"\n')
    file = str(tmp_path / compiled)
    entry = {"directory": str(tmp_path), "file": file, "command": f"c++ -c {file}"}
    (tmp_path / "compile_commands.json").write_text(json.dumps([entry]))

    result = run(sys.executable, TOOLS / "run_clang_tidy.py", tmp_path)
    assert result.returncode == status
    assert ("bugprone-integer-division" in result.stdout) == bool(status)


@needs("c++")
@pytest.mark.parametrize(("folder", "passes"), [("csrc", False), ("torch/include", True)])
def test_strict_compile_refuses_only_our_own_warnings(tmp_path, folder, passes):
    source, output = tmp_path / folder / "unused.cpp", tmp_path / "unused.o"
    source.parent.mkdir(parents=True)
    source.write_text("void f() { int unused; }")

    result = run("sh", TOOLS / "strict_compile.sh", "c++", "-Wall", "-c", source, "-o", output)
    assert "unused variable" in result.stderr
    assert (result.returncode == 0) == output.exists() == passes


KERNELS = {
    "sound": "__global__ void sound(float* x) { x[threadIdx.x] += 1; }",
    "spilling": """
        __global__ void __maxnreg__(24) spilling(volatile float* x) {
          float held[64];
        #pragma unroll
          for (int i = 0; i < 64; ++i) held[i] = x[i];
        #pragma unroll
          for (int i = 0; i < 64; ++i) x[i] = held[63 - i];
        }""",
    "indexing": """
        __global__ void indexing(float* x, int i) {
          float held[64];
          for (int j = 0; j < 64; ++j) held[j] = x[j];
          held[i] += 1;
          x[0] = held[i / 2];
        }""",
    # Touches the accumulator of a wgmma that is still in flight.
    "serialised": """
        __global__ void serialised(float* x, long a, long b, int steps) {
          float d[4] = {};
          asm volatile("wgmma.fence.sync.aligned;");
          for (int i = 0; i < steps; ++i) {
            asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 "
                         "{%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;"
                         : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(a), "l"(b));
            d[0] *= 2;
          }
          asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;");
          x[threadIdx.x] = d[0] + d[1] + d[2] + d[3];
        }""",
}


@needs("nvcc")
@needs("cmake")
def test_only_a_strict_build_refuses_slow_kernels(tmp_path):
    """The real build description, around kernels that are slow on purpose."""
    (tmp_path / "torch_gemm").mkdir()
    for name in ("CMakeLists.txt", "torch_gemm/_version.py"):
        shutil.copy(ROOT / name, tmp_path / name)
    for folder in ("cmake", "tools", "csrc/blas", "csrc/mygemm"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for name, source in KERNELS.items():
        family = (
            tmp_path / "csrc" / "kernels" / ("hopper" if name == "serialised" else f"simt/{name}")
        )
        family.mkdir(parents=True)
        (family / "kernel.cu").write_text(source)

    def cmake(*arguments):
        environment = {**os.environ, "CCACHE_DIR": str(tmp_path / "ccache")}
        return run("cmake", *arguments, cwd=tmp_path, env=environment)

    def build(family):
        result = cmake("--build", "build", "--target", f"mygemm_{family}")
        return result.returncode == 0, result.stdout + result.stderr

    options = ["-DMYGEMM_TORCH=OFF", "-DMYGEMM_TESTS=OFF", "-DMYGEMM_ARCH_LIST=9.0"]
    faults = {"spilling": "spilled", "indexing": "Local memory", "hopper": "are serialized"}
    assert cmake("-B", "build", *options).returncode == 0
    for family in faults:
        assert build(family)[0]

    # ccache, if there is one, now holds these objects, and must not let them through.
    assert cmake("-B", "build", "-DMYGEMM_STRICT=ON").returncode == 0
    assert cmake("--build", "build", "--target", "clean").returncode == 0
    assert build("sound")[0]
    for family, message in faults.items():
        for _attempt in range(2):
            passed, log = build(family)
            assert not passed
            assert message in log
