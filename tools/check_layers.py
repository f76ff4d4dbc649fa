"""Checks that csrc/ keeps to its layers: who may include whom, PyTorch, CUDA and assembly."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# What each layer may include beside itself. The families' spec.h files, with the parts of wgmma's
# that have their own files, count as a layer of their own: the planner reads them without CUDA.
BELOW: dict[str, set[str]] = {
    "core": set(),
    "layout": {"core"},
    "ptx": {"core", "layout"},
    "spec": {"core", "layout"},
    "kernels": {"core", "layout", "ptx", "spec"},
    "planner": {"core", "layout", "spec"},
    "runtime": {"core", "layout", "spec", "kernels", "planner"},
    "blas": {"core", "kernels", "runtime", "mygemm"},
    "binding": {"core", "spec", "planner", "runtime", "mygemm"},
    "mygemm": set(),  # The public headers, which are installed without the rest.
}
SPEC_FILES = ("kernels/*/spec.h", "kernels/*/*/spec.h", "hopper/variants.h", "hopper/scheduler.h")
PYTORCH_PUBLIC_HEADER = PurePosixPath("mygemm/operators.h")
WITHOUT_CUDA = {"core", "layout", "spec", "planner"}
HOST_SUFFIXES = {".h", ".cpp"}
DEVICE_SUFFIXES = {".cuh", ".cu"}

INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)[">]')
PYTORCH_HEADER = re.compile(r"(ATen|c10|caffe2|torch)/")
CUDA_HEADER = re.compile(r"cuda|cooperative_groups|mma\.h|nv/|cub/|thrust/|\w+_types\.h")
VENDOR_GEMM_HEADER = re.compile(r"cublas|cutlass/|cute/|ATen/cuda/CUDABlas")
ASSEMBLY = re.compile(r"\b(asm|__asm|__asm__)\b")
COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


def layer_of(path: PurePosixPath) -> str:
    return "spec" if any(map(path.match, SPEC_FILES)) else path.parts[0]


def include_fault(source: PurePosixPath, header: str, quoted: bool) -> str | None:
    layer = layer_of(source)
    target = PurePosixPath(header)
    if VENDOR_GEMM_HEADER.match(header):
        return "the kernels are our own, so no vendor GEMM may be included"
    if PYTORCH_HEADER.match(header):
        allowed = layer == "binding" or source == PYTORCH_PUBLIC_HEADER
        return None if allowed else "only binding/ may include PyTorch"
    if CUDA_HEADER.match(header):
        return f"{layer} must build without CUDA" if layer in WITHOUT_CUDA else None
    if layer_of(target) not in BELOW or ".." in target.parts:
        return "name the project's headers by their path from csrc/" if quoted else None
    if layer_of(target) not in BELOW[layer] | {layer}:
        return f"{layer} may not depend on {layer_of(target)}"
    if source.suffix in HOST_SUFFIXES and target.suffix in DEVICE_SUFFIXES:
        return "host code may not include device code"
    return None


def file_faults(source: PurePosixPath, text: str) -> Iterator[str]:
    if layer_of(source) not in BELOW:
        yield f"{source}:1: is in none of the layers"
        return
    code = COMMENT.sub(lambda comment: "\n" * comment.group().count("\n"), text)
    for number, line in enumerate(code.splitlines(), start=1):
        if include := INCLUDE.match(line):
            if fault := include_fault(source, include[2], quoted=include[1] == '"'):
                yield f"{source}:{number}: includes {include[2]}: {fault}"
        elif ASSEMBLY.search(line) and layer_of(source) != "ptx":
            yield f"{source}:{number}: inline assembly belongs in ptx/"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="the csrc folder")
    root = parser.parse_args().root

    paths = sorted(p for p in root.rglob("*") if p.suffix in HOST_SUFFIXES | DEVICE_SUFFIXES)
    if not paths:
        sys.exit(f"{root} holds no sources")
    faults = [
        f"{root}/{fault}"
        for path in paths
        for fault in file_faults(PurePosixPath(path.relative_to(root)), path.read_text("utf-8"))
    ]
    if faults:
        sys.exit("\n".join(faults))
    print(f"{len(paths)} files keep to their layers")


if __name__ == "__main__":
    main()
