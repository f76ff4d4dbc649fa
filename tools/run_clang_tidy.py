"""Runs clang-tidy on every host source file that a configured build folder would compile."""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

# Named, since the file that CMake writes for a unity build need not lie under it.
CONFIGURATION = Path(__file__).resolve().parents[1] / ".clang-tidy"


def passes(database: Path, source: str) -> bool:
    command = ["clang-tidy", f"--config-file={CONFIGURATION}", f"-p={database}", "--quiet", source]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout + result.stderr, end="", flush=True)
    return result.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder with compile_commands.json")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()

    commands = json.loads((arguments.build / "compile_commands.json").read_text())
    # clang cannot parse recent CUDA headers, so .cu files are left to nvcc's warnings.
    # It would check a file once for each program that holds it; one command a file is enough.
    sources = {entry["file"]: entry for entry in commands if not entry["file"].endswith(".cu")}
    if not sources:
        sys.exit(f"{arguments.build} compiles no host sources")
    database = arguments.build / "clang-tidy"
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(list(sources.values())))

    with ThreadPoolExecutor(arguments.jobs) as pool:
        failures = list(pool.map(partial(passes, database), sources)).count(False)
    if failures:
        sys.exit(f"clang-tidy refused {failures} of {len(sources)} files")
    print(f"clang-tidy passed {len(sources)} files")


if __name__ == "__main__":
    main()
