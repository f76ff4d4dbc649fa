# Settings that every target shares: standards, visibility, warnings and ccache.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

find_program(MYGEMM_CCACHE ccache)
foreach(language CXX CUDA)
  set(CMAKE_${language}_STANDARD 17)
  set(CMAKE_${language}_STANDARD_REQUIRED ON)
  set(CMAKE_${language}_EXTENSIONS OFF)
  set(CMAKE_${language}_VISIBILITY_PRESET hidden)
  if(MYGEMM_CCACHE AND NOT CMAKE_${language}_COMPILER_LAUNCHER)
    # With a base folder, checkouts at different paths share their results.
    set(CMAKE_${language}_COMPILER_LAUNCHER
        env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" "${MYGEMM_CCACHE}")
  endif()
endforeach()

# Host compilers meet `#pragma unroll` in the headers that they share with device code.
set(MYGEMM_CXX_FLAGS -Wall -Wextra -Wno-unknown-pragmas)
set(MYGEMM_CUDA_FLAGS -Xptxas=-warn-spills,-warn-lmem-usage -Xfatbin=-compress-all)

# Another compiler may warn or spill where ours does not, which is no reason to refuse a user's
# install. The flags stay the same either way, so both kinds of build share ccache's results.
if(MYGEMM_STRICT)
  foreach(language CXX CUDA)
    list(PREPEND CMAKE_${language}_COMPILER_LAUNCHER
         sh "${PROJECT_SOURCE_DIR}/tools/strict_compile.sh")
  endforeach()
endif()
