# Each target does its own set-up. docs/install.md explains the variables.

PYTHON ?= python3
MAX_JOBS ?= $(shell nproc)
MYGEMM_CUDA ?= AUTO
MYGEMM_STRICT ?= OFF

BUILD := build/cmake
CXX_FILES = $(shell find csrc tests benchmarks -name '*.h' -o -name '*.cpp' -o -name '*.cuh' -o -name '*.cu')

# The `environment` target chooses the interpreter, so these two are expanded only after it has run.
python = $(shell cat build/python.txt)
tools = PATH="$(dir $(python)):$$PATH"

.PHONY: help test bench bench-models build lint format check clean environment configure
.NOTPARALLEL:

help:
	@echo 'make test          build, then run the C++ and Python tests (ARGS goes to pytest)'
	@echo 'make bench         build, then time the kernels against torch.matmul (ARGS="--help")'
	@echo 'make bench-models  build, then time whole models with routing and without'
	@echo 'make build         build the library into torch_gemm/'
	@echo 'make lint          check format, types, layers and clang-tidy'
	@echo 'make format        rewrite the sources in the standard format'
	@echo 'make check         all that CI checks: lint, a strict build and the tests'
	@echo 'make clean         remove what was built, but keep .venv'

test: build
	$(tools) ctest --test-dir $(BUILD) --output-on-failure --no-tests=error --parallel $(MAX_JOBS)
	$(tools) $(python) -m pytest --numprocesses auto --maxprocesses 8 $(ARGS)
	@$(python) -c 'import torch; torch.cuda.is_available() or print( \
	    "No GPU is visible: the operators were tested on CPU tensors, and no kernel ran on a GPU.")'

bench: build
	$(python) -m benchmarks $(ARGS)

bench-models: build
	$(python) -m benchmarks.models $(ARGS)

build: configure
	$(tools) cmake --build $(BUILD) --parallel $(MAX_JOBS) \
	    --target $(if $(filter test check,$(MAKECMDGOALS)),all,mygemm_package)

lint: configure
	$(python) -m ruff check .
	$(python) -m ruff format --check .
	@clang-format --dry-run --Werror $(CXX_FILES)
	$(python) tools/check_layers.py csrc
	$(python) -m mypy
	$(tools) cmake --build $(BUILD) --target mygemm_check_headers
	$(python) tools/run_clang_tidy.py $(BUILD) --jobs $(MAX_JOBS)

format: environment
	$(python) -m ruff check --select I --fix .
	$(python) -m ruff format .
	@clang-format -i $(CXX_FILES)

check: MYGEMM_STRICT = ON
check: lint test
	$(python) tools/check_library.py torch_gemm/*.so

clean:
	rm -rf build dist *.egg-info torch_gemm/libmygemm* torch_gemm/include torch_gemm/share

environment:
	@$(PYTHON) tools/environment.py --output build/python.txt $(MAKECMDGOALS)

configure: environment
	$(tools) CMAKE_GENERATOR=Ninja cmake -S . -B $(BUILD) -DPython_EXECUTABLE="$(python)" \
	    -DMYGEMM_ARCH_LIST="$(TORCH_CUDA_ARCH_LIST)" -DMYGEMM_CUDA=$(MYGEMM_CUDA) \
	    -DMYGEMM_STRICT=$(MYGEMM_STRICT) -DMYGEMM_TORCH=ON -DMYGEMM_TESTS=ON -UMYGEMM_PACKAGE_DIR
