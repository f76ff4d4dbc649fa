# Runs the kernels' own sources on the CPU, under AddressSanitizer and under ThreadSanitizer. The
# headers in stand_ins/ come first on the include path, and replace CUDA's and those of ptx/.

# The scheduler needs __builtin_setjmp, which Clang lacks on some processors.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU" OR CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11)
  add_test(NAME emulation_needs_gcc COMMAND ${CMAKE_COMMAND} -E echo "Needs GCC 11 or later")
  set_tests_properties(emulation_needs_gcc PROPERTIES SKIP_REGULAR_EXPRESSION ".")
  return()
endif()

add_library(emulation_headers INTERFACE)
target_include_directories(emulation_headers INTERFACE stand_ins .)
# Kernels read memory through vector types, and nvcc contracts nothing that they do not spell out.
target_compile_options(emulation_headers INTERFACE
  -include cuda_runtime.h -fno-strict-aliasing -ffp-contract=off)
target_link_libraries(emulation_headers INTERFACE mygemm_core GTest::gtest_main)

# The scheduler and the reference are not under test, and stay free of sanitizers.
add_library(emulation_harness STATIC machine.cpp product.cpp)
target_compile_options(emulation_harness PRIVATE -O2 -fcf-protection=none)
target_link_libraries(emulation_harness PUBLIC emulation_headers)

# Adds <family>_test.cpp, with the family's sources that match the remaining arguments.
function(mygemm_emulate family capability)
  set(root "${PROJECT_SOURCE_DIR}/csrc/kernels")
  file(GLOB folder LIST_DIRECTORIES true "${root}/${family}" "${root}/*/${family}")
  list(TRANSFORM ARGN PREPEND "${folder}/" OUTPUT_VARIABLE globs)
  file(GLOB kernels CONFIGURE_DEPENDS ${globs})
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
  # The cases need no sanitizer either, so one copy of them serves both programs.
  set(cases emulated_${family}_sm${capability})
  add_library(${cases} OBJECT ${family}_test.cpp device.cpp)
  target_compile_definitions(${cases} PUBLIC __CUDA_ARCH__=${capability}0)
  target_compile_options(${cases} PUBLIC -Og -g1)
  target_link_libraries(${cases} PUBLIC emulation_harness)
  # A misaligned vector is a fault on a GPU, which is why the alignment check comes along.
  foreach(sanitizers address,alignment thread)
    string(REGEX MATCH "^[a-z]+" sanitizer ${sanitizers})
    set(name ${cases}_${sanitizer})
    add_executable(${name} ${kernels})
    target_compile_options(${name} PRIVATE -fsanitize=${sanitizers} -fno-sanitize-recover=all)
    target_link_options(${name} PRIVATE -fsanitize=${sanitizers})
    target_link_libraries(${name} PRIVATE ${cases})
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES LABELS emulation ENVIRONMENT
      "TSAN_OPTIONS=halt_on_error=1;ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=0")
  endforeach()
endfunction()

mygemm_emulate(naive 90 *.cu)
mygemm_emulate(tiled 90 *.cu)
mygemm_emulate(wmma 90 *.cu)
mygemm_emulate(mma 90 *.cu)
mygemm_emulate(mma 80 float64.cu)
mygemm_emulate(mma 75 float16.cu int8.cu)
mygemm_emulate(mma_fp32 80 *.cu)
mygemm_emulate(mma_direct 80 *.cu)
foreach(family gemv outer mma_outer tiny pack bytes reduce passes)
  mygemm_emulate(${family} 90 *.cu)
endforeach()
target_sources(emulated_passes_sm90 PRIVATE quantize_test.cpp)
