"""Checks that each built library is small, and uses neither cuBLAS nor the driver's library."""

import argparse
import re
import sys
from pathlib import Path

SIZE_LIMIT_MB = 30

# Searching the bytes finds a shared link, a static link and a dlopen alike. The last two patterns
# are from the mangled names of PyTorch's wrappers, at::cuda::blas and getCurrentCUDABlasHandle.
CUBLAS = re.compile(rb"libcublas|cublas[A-Z]\w+|2at4cuda4blas|CUDABlas\w*Handle")
DRIVER = re.compile(rb"libcuda\.so")


def check(library: Path) -> None:
    contents = library.read_bytes()
    megabytes = len(contents) / 1e6
    faults = []
    if megabytes >= SIZE_LIMIT_MB:
        faults.append(f"takes {megabytes:.1f} MB, and must stay under {SIZE_LIMIT_MB} MB")
    if found := CUBLAS.search(contents):
        faults.append(f"refers to cuBLAS ({found.group().decode()})")
    if DRIVER.search(contents):
        faults.append("links libcuda.so, so it would not load on a machine without a GPU driver")
    if faults:
        sys.exit("\n".join(f"{library} {fault}" for fault in faults))
    print(f"{library} takes {megabytes:.1f} MB and refers to neither cuBLAS nor libcuda")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", type=Path, nargs="+")
    for library in parser.parse_args().libraries:
        check(library)


if __name__ == "__main__":
    main()
