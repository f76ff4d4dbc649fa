# Finds the PyTorch of Python_EXECUTABLE. Defines the targets torch::cpu and torch::cuda, and
# TORCH_VERSION, TORCH_CUDA_VERSION (empty for a CPU-only PyTorch) and TORCH_VISIBLE_GPUS.
#
# find_package(Torch) would take over the architecture flags and link the driver and cuBLAS.

find_package(Python REQUIRED COMPONENTS Interpreter)

execute_process(
  COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/describe_torch.py"
  RESULT_VARIABLE failed OUTPUT_VARIABLE description ERROR_VARIABLE errors)
if(failed)
  message(FATAL_ERROR
    "torch_gemm is built against the PyTorch that it will run with, but ${Python_EXECUTABLE} "
    "cannot import torch. Install PyTorch, and keep pip from hiding it from the build:\n"
    "  pip install torch\n"
    "  pip install --no-build-isolation <the folder, URL or sdist of torch_gemm>\n"
    "Python said:\n ${errors}")
endif()

foreach(key root headers version cuda_version cxx11_abi visible_gpus)
  string(TOUPPER ${key} name)
  string(JSON TORCH_${name} GET "${description}" ${key})
endforeach()
message(STATUS "PyTorch ${TORCH_VERSION} in ${TORCH_ROOT}")

# pip would otherwise build against this PyTorch, and then replace it to meet the requirement.
file(STRINGS "${PROJECT_SOURCE_DIR}/pyproject.toml" requirement REGEX "^dependencies = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+" oldest_torch "${requirement}")
if(TORCH_VERSION VERSION_LESS oldest_torch)
  message(FATAL_ERROR "torch_gemm needs PyTorch ${oldest_torch} or later, but ${Python_EXECUTABLE} "
                      "has ${TORCH_VERSION}. Upgrade it first:\n  pip install --upgrade torch")
endif()

if(NOT IS_DIRECTORY "${TORCH_HEADERS}/ATen")
  message(FATAL_ERROR "PyTorch ${TORCH_VERSION} has no C++ headers in ${TORCH_HEADERS}. Install "
                      "one that has them:\n  pip install --force-reinstall torch")
endif()

# Upgrading PyTorch in place must renew the record that the loader compares.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${TORCH_ROOT}/version.py")

# The layers pass std::string to each other, so all of them follow PyTorch's ABI.
if(NOT TORCH_CXX11_ABI)
  add_compile_definitions(_GLIBCXX_USE_CXX11_ABI=0)
endif()

add_library(torch::cpu INTERFACE IMPORTED)
target_include_directories(torch::cpu INTERFACE
  "${TORCH_HEADERS}" "${TORCH_HEADERS}/torch/csrc/api/include")
target_link_libraries(torch::cpu INTERFACE
  "${TORCH_ROOT}/lib/libtorch_cpu.so" "${TORCH_ROOT}/lib/libc10.so")
# No source reads this. It makes another PyTorch at the same path recompile them even if its headers
# are older than the objects, as when an installer links them from its cache.
target_compile_definitions(torch::cpu INTERFACE "MYGEMM_BUILT_AGAINST=${TORCH_VERSION}")
if(TORCH_VERSION VERSION_GREATER_EQUAL 2.14)
  set(TORCH_CXX_STANDARD cxx_std_20)
else()
  set(TORCH_CXX_STANDARD cxx_std_17)
endif()
target_compile_features(torch::cpu INTERFACE ${TORCH_CXX_STANDARD})

add_library(torch::cuda INTERFACE IMPORTED)
target_link_libraries(torch::cuda INTERFACE
  "${TORCH_ROOT}/lib/libtorch_cuda.so" "${TORCH_ROOT}/lib/libc10_cuda.so" torch::cpu)
