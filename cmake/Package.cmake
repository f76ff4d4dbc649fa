# Lays out what users get: the libraries, the public headers and a CMake package. They go into the
# Python package on every build, and under a prefix with `cmake --install`.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(components "")
set(libraries "")
set(public_headers "")
if(TARGET mygemm)
  list(APPEND components torch)
  list(APPEND libraries mygemm)
  list(APPEND public_headers "${PROJECT_SOURCE_DIR}/csrc/mygemm/operators.h")
endif()
if(TARGET mygemm_blas)
  list(APPEND components blas)
  list(APPEND libraries mygemm_blas)
  list(APPEND public_headers "${PROJECT_SOURCE_DIR}/csrc/mygemm/blas.h")
endif()
if(NOT libraries)
  return()
endif()

# In Python, `import torch` has loaded all that the libraries need, from wherever PyTorch lives by
# then. A C++ program that has not loaded it finds it where the build did.
set(search_path "$ORIGIN" ${CUDAToolkit_LIBRARY_DIR})
set_target_properties(${libraries} PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "${search_path}")
if(TARGET mygemm)
  set_property(TARGET mygemm APPEND PROPERTY INSTALL_RPATH "${TORCH_ROOT}/lib")
endif()

file(STRINGS torch_gemm/_version.py version REGEX "^__version__ = ")
string(REGEX MATCH "[0-9]+(\\.[0-9]+)*" version "${version}")

# Writes the CMake package for one layout into a folder of the build. Its paths are relative.
function(mygemm_configure_package folder config_dir library_dir include_dir)
  configure_package_config_file(cmake/mygemmConfig.cmake.in ${folder}/mygemmConfig.cmake
    INSTALL_DESTINATION "${config_dir}" PATH_VARS library_dir include_dir
    NO_SET_AND_CHECK_MACRO NO_CHECK_REQUIRED_COMPONENTS_MACRO)
  write_basic_package_version_file(${folder}/mygemmConfigVersion.cmake
    VERSION ${version} COMPATIBILITY SameMinorVersion)
endfunction()

set(config_dir "${CMAKE_INSTALL_LIBDIR}/cmake/mygemm")
mygemm_configure_package(for_prefix
  "${config_dir}" "${CMAKE_INSTALL_LIBDIR}" "${CMAKE_INSTALL_INCLUDEDIR}")
install(TARGETS ${libraries})
install(FILES ${public_headers} DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/mygemm")
install(DIRECTORY "${PROJECT_BINARY_DIR}/for_prefix/" DESTINATION "${config_dir}")

if(TARGET mygemm)
  mygemm_configure_package(for_python share/cmake/mygemm . include)
  configure_file(cmake/libmygemm.json.in libmygemm.json @ONLY)
  list(TRANSFORM libraries REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE library_files)
  # Copied on every build rather than linked in place, so that several build folders can take turns.
  set(copy ${CMAKE_COMMAND} -E copy_if_different)
  set(header_dir "${MYGEMM_PACKAGE_DIR}/include/mygemm")
  set(config_dir "${MYGEMM_PACKAGE_DIR}/share/cmake/mygemm")
  add_custom_target(mygemm_package ALL
    COMMAND ${CMAKE_COMMAND} -E make_directory "${header_dir}" "${config_dir}"
    COMMAND ${copy} ${library_files} libmygemm.json "${MYGEMM_PACKAGE_DIR}"
    COMMAND ${copy} ${public_headers} "${header_dir}"
    COMMAND ${copy} for_python/mygemmConfig.cmake for_python/mygemmConfigVersion.cmake
            "${config_dir}"
    COMMENT "Placing the libraries in ${MYGEMM_PACKAGE_DIR}"
    VERBATIM)
  add_dependencies(mygemm_package ${libraries})
  if(NOT TARGET mygemm_blas)
    # An earlier build with CUDA may have left these, and a wheel takes all that is in the folder.
    add_custom_command(TARGET mygemm_package POST_BUILD
      COMMAND ${CMAKE_COMMAND} -E rm -f
              "${MYGEMM_PACKAGE_DIR}/libmygemm_blas.so" "${header_dir}/blas.h"
      VERBATIM)
  endif()
endif()
