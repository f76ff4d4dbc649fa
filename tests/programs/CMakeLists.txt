# Programs built as a user's are, against the CMake package. tests/test_cpp.py drives them.
cmake_minimum_required(VERSION 3.24)
project(programs LANGUAGES CXX)

find_package(mygemm REQUIRED COMPONENTS blas)

# A toolkit may come without cuBLAS, but a PyTorch with CUDA brings one: CUBLAS_HINTS says where.
find_path(cublas_headers cublas_v2.h REQUIRED
  HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUBLAS_HINTS} PATH_SUFFIXES include)
find_library(cublas NAMES cublas libcublas.so.${CUDAToolkit_VERSION_MAJOR} REQUIRED
  HINTS ${CUDAToolkit_LIBRARY_DIR} ${CUBLAS_HINTS} PATH_SUFFIXES lib)

add_executable(against_cublas against_cublas.cpp)
target_compile_options(against_cublas PRIVATE -O1 -Wall -Wextra)
target_include_directories(against_cublas SYSTEM PRIVATE ${cublas_headers})
target_link_libraries(against_cublas PRIVATE mygemm::blas ${cublas})
