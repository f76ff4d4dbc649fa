# Tests that need neither a GPU nor PyTorch: one program for each *_test.cpp.

if(MYGEMM_STRICT)
  find_package(GTest REQUIRED)
else()
  find_package(GTest QUIET)
endif()
if(NOT GTest_FOUND)
  # Let ctest report the gap, rather than pass with nothing to run.
  set(reason "GoogleTest is not installed (on Debian: apt install libgtest-dev libgmock-dev)")
  message(STATUS "Skipping the C++ tests: ${reason}")
  add_test(NAME cpp_tests_need_googletest COMMAND ${CMAKE_COMMAND} -E echo "${reason}")
  set_tests_properties(cpp_tests_need_googletest PROPERTIES SKIP_REGULAR_EXPRESSION ".")
  return()
endif()

file(GLOB test_sources CONFIGURE_DEPENDS *_test.cpp)
if(NOT with_cuda)
  list(FILTER test_sources EXCLUDE REGEX "/blas_[^/]*$")
endif()
foreach(source IN LISTS test_sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_compile_options(${name} PRIVATE -Og)  # Optimising them takes longer than running them.
  target_link_libraries(${name} PRIVATE
    mygemm_planner GTest::gtest_main $<TARGET_NAME_IF_EXISTS:GTest::gmock>)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

if(with_cuda)
  # The library exports none of this, and the test needs CUDA's names for the types.
  target_sources(blas_arguments_test PRIVATE "${PROJECT_SOURCE_DIR}/csrc/blas/arguments.cpp")
  target_link_libraries(blas_arguments_test PRIVATE CUDA::toolkit)
endif()

file(GLOB emulation CONFIGURE_DEPENDS emulation/CMakeLists.txt)
if(emulation)
  add_subdirectory(emulation)
endif()
