# Turns a TORCH_CUDA_ARCH_LIST into CMake's CUDA_ARCHITECTURES.
#
#   8.0          machine code for sm_80
#   8.0+PTX      that, and PTX for the driver to translate on later GPUs
#   compute_80   the PTX alone, which lets a later GPU run the code paths of an older one
#   Ampere       PyTorch's names for the generations

set(MYGEMM_DEFAULT_ARCH_LIST "7.5 8.0 9.0+PTX")
set(MYGEMM_OLDEST_ARCHITECTURE 75)

# `supported` lists the capabilities that nvcc knows, as in 75;80;90.
function(mygemm_parse_arch_list arch_list supported result)
  set(Turing "7.5+PTX")
  set(Ampere "8.0 8.6+PTX")
  set(Ada "8.9+PTX")
  set(Hopper "9.0+PTX")
  set(Blackwell "10.0 12.0+PTX")
  set(entries "${arch_list}")
  foreach(generation Turing Ampere Ada Hopper Blackwell)
    string(REGEX REPLACE "${generation}(\\+PTX)?" "${${generation}}" entries "${entries}")
  endforeach()
  string(REGEX MATCHALL "[^ ,;]+" entries "${entries}")

  set(example "For example:\n  export TORCH_CUDA_ARCH_LIST=\"8.0 9.0+PTX\"")
  set(architectures "")
  foreach(entry IN LISTS entries)
    # A suffix as in 9.0a changes nothing: only wgmma needs one, and it gets its own.
    if(entry MATCHES "^([0-9]+)\\.([0-9])[af]?(\\+PTX)?$")
      set(number ${CMAKE_MATCH_1}${CMAKE_MATCH_2})
      set(wanted ${number}-real)
      if(CMAKE_MATCH_3)
        list(APPEND wanted ${number}-virtual)
      endif()
    elseif(entry MATCHES "^compute_([0-9]+)$")
      set(number ${CMAKE_MATCH_1})
      set(wanted ${number}-virtual)
    else()
      message(FATAL_ERROR "TORCH_CUDA_ARCH_LIST holds \"${entry}\", which is not of the form "
                          "9.0, 9.0+PTX or compute_90. ${example}")
    endif()

    if(number LESS MYGEMM_OLDEST_ARCHITECTURE)
      # Container images set one long list for every extension that is built in them.
      message(STATUS "Leaving out ${entry}: the kernels need capability 7.5 or later")
    elseif(number IN_LIST supported)
      list(APPEND architectures ${wanted})
    else()
      list(TRANSFORM supported REPLACE "([0-9])$" ".\\1")
      list(JOIN supported " " known)
      message(FATAL_ERROR "This nvcc cannot compile for ${entry}. Install a later CUDA Toolkit, or "
                          "set TORCH_CUDA_ARCH_LIST to some of ${known}. ${example}")
    endif()
  endforeach()

  if(NOT architectures)
    message(FATAL_ERROR "\"${arch_list}\" names no GPU of capability 7.5 or later, which the "
                        "kernels need. Set TORCH_CUDA_ARCH_LIST. ${example}")
  endif()
  list(REMOVE_DUPLICATES architectures)
  list(SORT architectures COMPARE NATURAL)
  set(${result} "${architectures}" PARENT_SCOPE)
endfunction()
