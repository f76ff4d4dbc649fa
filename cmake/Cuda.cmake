# Finds an nvcc that suits PyTorch, chooses the architectures and enables the CUDA language.
# Sets CMAKE_CUDA_ARCHITECTURES, for the portable kernels, and MYGEMM_WITH_WGMMA.

include(Architectures)

if(MYGEMM_TORCH AND NOT TORCH_CUDA_VERSION)
  message(FATAL_ERROR "MYGEMM_CUDA is on, but PyTorch ${TORCH_VERSION} was built without CUDA. "
                      "Install a PyTorch with CUDA, or:\n  export MYGEMM_CUDA=OFF")
endif()

string(CONCAT toolkit_advice
  "Install the CUDA Toolkit ${TORCH_CUDA_VERSION} and say where it is:\n"
  "  export CUDA_HOME=/usr/local/cuda-${TORCH_CUDA_VERSION}\n"
  "or build for CPU tensors only:\n"
  "  export MYGEMM_CUDA=OFF")

if(CMAKE_CUDA_COMPILER)
  set(nvcc "${CMAKE_CUDA_COMPILER}")
  string(APPEND toolkit_advice "\nA build folder remembers its nvcc, so also run:\n"
                               "  rm -r ${PROJECT_BINARY_DIR}")
elseif(NOT "$ENV{CUDACXX}" STREQUAL "")
  set(nvcc "$ENV{CUDACXX}")
elseif(NOT "$ENV{CUDA_HOME}" STREQUAL "")
  set(nvcc "$ENV{CUDA_HOME}/bin/nvcc")
else()
  find_program(nvcc nvcc PATHS /usr/local/cuda/bin NO_CACHE)
  if(NOT nvcc)
    message(FATAL_ERROR "The kernels need nvcc, which is not on PATH. ${toolkit_advice}")
  endif()
endif()

execute_process(COMMAND "${nvcc}" --version OUTPUT_VARIABLE nvcc_banner ERROR_QUIET)
if(NOT nvcc_banner MATCHES "release (([0-9]+)\\.[0-9]+)")
  message(FATAL_ERROR "The kernels need nvcc, and there is none at ${nvcc}. ${toolkit_advice}")
endif()
set(nvcc_version ${CMAKE_MATCH_1})
set(nvcc_major ${CMAKE_MATCH_2})

# The library shares PyTorch's libcudart, whose name holds the major version.
if(MYGEMM_TORCH AND NOT TORCH_CUDA_VERSION MATCHES "^${nvcc_major}\\.")
  message(FATAL_ERROR "${nvcc} is from CUDA ${nvcc_version}, but PyTorch ${TORCH_VERSION} uses "
                      "CUDA ${TORCH_CUDA_VERSION}. ${toolkit_advice}")
endif()

if(nvcc_version VERSION_LESS 12.6)
  message(FATAL_ERROR "${nvcc} is from CUDA ${nvcc_version}, but the kernels need 12.6 or later. "
                      "${toolkit_advice}")
endif()

execute_process(COMMAND "${nvcc}" --list-gpu-code OUTPUT_VARIABLE supported)
string(REGEX MATCHALL "[0-9]+" supported "${supported}")
list(SORT supported COMPARE NATURAL)

mygemm_parse_arch_list("${MYGEMM_ARCH_LIST}" "${supported}" CMAKE_CUDA_ARCHITECTURES)

if("90-real" IN_LIST CMAKE_CUDA_ARCHITECTURES)
  set(MYGEMM_WITH_WGMMA ON)
else()
  set(MYGEMM_WITH_WGMMA OFF)
endif()
message(STATUS "CUDA ${nvcc_version} for ${CMAKE_CUDA_ARCHITECTURES}; wgmma ${MYGEMM_WITH_WGMMA}")

set(CMAKE_CUDA_COMPILER "${nvcc}" CACHE FILEPATH "The CUDA compiler")
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
