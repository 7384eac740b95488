# The summary kernel as a library of its own, which is loaded only for a tensor on a GPU.

include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  if(NOT NUMPROBE_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "NUMPROBE_CUDA is on, and there is no nvcc.")
  endif()
  return()
endif()

# Code for the A100 and the H100; the driver compiles it for later ones.
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
enable_language(CUDA)
add_library(numprobe_cuda MODULE src/cuda/summary.cu)
set_target_properties(numprobe_cuda PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Static
  CUDA_VISIBILITY_PRESET hidden)
target_include_directories(numprobe_cuda PRIVATE src)
target_compile_options(numprobe_cuda PRIVATE --expt-relaxed-constexpr
  $<$<BOOL:${NUMPROBE_WERROR}>:--Werror=all-warnings>)
install(TARGETS numprobe_cuda LIBRARY DESTINATION numprobe)
add_dependencies(python_modules numprobe_cuda)
