# The one build description. setup.py and the Makefile only choose the options below.
cmake_minimum_required(VERSION 3.24)
project(mygemm LANGUAGES CXX)

option(MYGEMM_TORCH "Build the PyTorch library; OFF leaves what needs no PyTorch" ON)
option(MYGEMM_TESTS "Build the C++ tests" ON)
option(MYGEMM_STRICT "Fail on warnings, register spills and serialised wgmma" OFF)
set(MYGEMM_CUDA AUTO CACHE STRING "ON, OFF, or AUTO: on unless PyTorch was built without CUDA")
set(MYGEMM_ARCH_LIST "$ENV{TORCH_CUDA_ARCH_LIST}"
    CACHE STRING "As TORCH_CUDA_ARCH_LIST; empty means the visible GPUs, or else a default")
set(MYGEMM_PACKAGE_DIR "${PROJECT_SOURCE_DIR}/torch_gemm"
    CACHE PATH "The Python package that receives the library")

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(Compilers)

if(MYGEMM_TORCH)
  include(PyTorch)
endif()

if(NOT MYGEMM_CUDA STREQUAL "AUTO")
  set(with_cuda ${MYGEMM_CUDA})
elseif(MYGEMM_TORCH AND NOT TORCH_CUDA_VERSION)
  set(with_cuda OFF)
else()
  set(with_cuda ON)
endif()

if(with_cuda)
  include(Cuda)
else()
  message(STATUS "Building without CUDA: the operators will take CPU tensors only")
endif()

# Everything links this, for the include root and the warnings.
add_library(mygemm_core INTERFACE)
target_include_directories(mygemm_core INTERFACE csrc)
target_compile_options(mygemm_core INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:${MYGEMM_CXX_FLAGS}>"
  "$<$<COMPILE_LANGUAGE:CUDA>:${MYGEMM_CUDA_FLAGS}>")

# Makes a library of the sources in a folder of csrc/. A folder of headers has nothing to compile.
function(mygemm_add_layer name type folder)
  file(GLOB sources CONFIGURE_DEPENDS csrc/${folder}/*.cpp csrc/${folder}/*.cu)
  if(sources)
    add_library(${name} ${type} ${sources})
    target_link_libraries(${name} PUBLIC mygemm_core ${ARGN})
  else()
    add_library(${name} INTERFACE)
    target_link_libraries(${name} INTERFACE mygemm_core ${ARGN})
  endif()
endfunction()

mygemm_add_layer(mygemm_planner STATIC planner)
file(GLOB cost_sources CONFIGURE_DEPENDS csrc/planner/cost/*.cpp)
target_sources(mygemm_planner PRIVATE ${cost_sources})

if(with_cuda)
  mygemm_add_layer(mygemm_runtime STATIC runtime mygemm_planner CUDA::cudart)

  file(GLOB kernel_folders CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE "${PROJECT_SOURCE_DIR}/csrc"
       csrc/kernels/hopper csrc/kernels/passes csrc/kernels/prepare/* csrc/kernels/simt/* csrc/kernels/sm80/*
       csrc/kernels/finish/*)
  # wgmma exists on capability 9.0 alone, so PTX for later GPUs would be of no use to these.
  set(for_wgmma hopper split_fp32 repair)
  foreach(folder IN LISTS kernel_folders)
    cmake_path(GET folder FILENAME name)
    if(name IN_LIST for_wgmma AND NOT MYGEMM_WITH_WGMMA)
      continue()
    endif()
    mygemm_add_layer(mygemm_${name} OBJECT ${folder} CUDA::cudart)
    if(name IN_LIST for_wgmma)
      set_target_properties(mygemm_${name} PROPERTIES CUDA_ARCHITECTURES 90a-real)
    endif()
    set_property(TARGET mygemm_runtime APPEND PROPERTY LINK_LIBRARIES mygemm_${name})
  endforeach()
  if(MYGEMM_WITH_WGMMA)
    set_property(TARGET mygemm_runtime APPEND PROPERTY COMPILE_DEFINITIONS MYGEMM_WITH_WGMMA)
  endif()

  # The kernels live here alone, and the PyTorch library reaches them through the runtime's symbols.
  file(GLOB blas_sources CONFIGURE_DEPENDS csrc/blas/*.cpp)
  add_library(mygemm_blas SHARED ${blas_sources})
  set_target_properties(mygemm_runtime PROPERTIES CXX_VISIBILITY_PRESET default)
  target_link_libraries(mygemm_blas
    PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,mygemm_runtime> PUBLIC CUDA::cudart)
  target_link_options(mygemm_blas PRIVATE LINKER:--no-undefined LINKER:--as-needed)
endif()

file(GLOB binding_sources CONFIGURE_DEPENDS csrc/binding/*.cpp)
if(MYGEMM_TORCH AND binding_sources)
  add_library(mygemm SHARED ${binding_sources})
  target_link_libraries(mygemm PRIVATE mygemm_planner torch::cpu)
  # Nearly all the time of compiling or linting one of these goes on PyTorch's headers, so they
  # share one translation unit. Names must differ between their unnamed namespaces.
  set_target_properties(mygemm PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  # Without this, some of PyTorch's headers include all of its thousands of operators.
  target_compile_definitions(mygemm PRIVATE AT_PER_OPERATOR_HEADERS)
  target_link_options(mygemm PRIVATE LINKER:--no-undefined LINKER:--as-needed)
  if(with_cuda)
    target_link_libraries(mygemm PRIVATE mygemm_blas torch::cuda)
    target_compile_definitions(mygemm PRIVATE MYGEMM_WITH_CUDA)
  endif()
endif()

include(Package)

# Part of `make lint`: each .h that needs no PyTorch builds alone, with the host compiler.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS csrc/*.h)
list(FILTER headers EXCLUDE REGEX "/csrc/(binding/|mygemm/operators)")
if(NOT with_cuda)
  list(FILTER headers INCLUDE REGEX "/csrc/(core|layout|planner)/|/spec\\.h$")
endif()
list(TRANSFORM CUDAToolkit_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE cuda_includes)
add_custom_target(mygemm_check_headers
  COMMAND ${CMAKE_CXX_COMPILER} -std=c++17 -fsyntax-only -w -Icsrc ${cuda_includes} -xc++ ${headers}
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  COMMENT "Compiling each header alone"
  VERBATIM)

if(MYGEMM_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  # benchmarks/fit compiles this for itself; here it gets the warnings and the linter.
  add_library(mygemm_estimate OBJECT benchmarks/fit/planner.cpp)
  target_link_libraries(mygemm_estimate PRIVATE mygemm_core)
endif()
