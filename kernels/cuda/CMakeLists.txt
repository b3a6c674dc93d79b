# The CUDA back end, a module that is loaded at run time.

set(TRAINRUN_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO for where nvcc is found")
if(NOT TRAINRUN_CUDA)
  return()
endif()

find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(NOT CMAKE_CUDA_COMPILER)
  if(NOT TRAINRUN_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "TRAINRUN_CUDA needs nvcc. Install the CUDA toolkit, or name it with -DCMAKE_CUDA_COMPILER.")
  endif()
  return()
endif()

# Machine code for three generations, and PTX from which the driver compiles for later ones.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES "75-real;80;90-real" CACHE STRING "The GPUs to compile for")
endif()
enable_language(CUDA)
# CMake knows this flag from 3.25.2 on, and Debian 12 has 3.25.1.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
find_package(CUDAToolkit 12.0 REQUIRED)
include(${CMAKE_CURRENT_SOURCE_DIR}/find_libraries.cmake)
if(missing_libraries)
  list(JOIN missing_libraries "\n" advice)
  set(severity FATAL_ERROR)
  if(TRAINRUN_CUDA STREQUAL "AUTO" AND NOT TRAINRUN_WERROR)
    set(severity WARNING)
  endif()
  message(${severity} "The CUDA back end cannot be built (-DTRAINRUN_CUDA=OFF leaves it out). It needs:\n${advice}")
  return()
endif()

string(REGEX MATCHALL "[0-9]+" architectures "${CMAKE_CUDA_ARCHITECTURES}")
list(SORT architectures COMPARE NATURAL)
list(APPEND architectures 0)  # for "native" and "all"
list(GET architectures 0 oldest_architecture)

# nvcc reads the standard headers again for each file and each architecture, so it gets a single file.
file(GLOB includes CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ops/*.cu)
list(TRANSFORM includes REPLACE ".+" "#include \"\\0\"\n")
list(JOIN includes "" includes)
file(CONFIGURE OUTPUT ops.cu CONTENT "${includes}")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(backend_cuda MODULE ${sources} ${CMAKE_CURRENT_BINARY_DIR}/ops.cu)
target_include_directories(backend_cuda SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR} ${CUDNN_FRONTEND_INCLUDE_DIR} ${NCCL_INCLUDE_DIR})
target_link_libraries(backend_cuda PRIVATE
  trainrun_accelerator CUDA::cudart_static CUDA::cublasLt ${CUDNN_LIBRARY} ${NCCL_LIBRARY})
target_link_options(backend_cuda PRIVATE
  LINKER:--exclude-libs,ALL $<$<NOT:$<BOOL:${TRAINRUN_SANITIZE}>>:LINKER:--no-undefined>)
target_compile_options(backend_cuda PRIVATE
  # The host only enqueues, and a replayed step not even that.
  "$<$<COMPILE_LANGUAGE:CXX>:-Og>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda;--expt-relaxed-constexpr;-Xcompiler=-Og>"
  "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${TRAINRUN_WERROR}>>:-Werror=all-warnings>")
set_target_properties(backend_cuda PROPERTIES
  PREFIX "" OUTPUT_NAME cuda LIBRARY_OUTPUT_DIRECTORY ${TRAINRUN_BACKEND_DIR}
  BUILD_RPATH "$ORIGIN/../runtime" INSTALL_RPATH "$ORIGIN/../runtime" INSTALL_RPATH_USE_LINK_PATH ON
  CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden)
# Hopper's own products need the target sm_90a, which CMake 3.25 cannot name.
set(other_architectures ${CMAKE_CUDA_ARCHITECTURES})
list(REMOVE_ITEM other_architectures 90-real)
if(NOT other_architectures STREQUAL CMAKE_CUDA_ARCHITECTURES)
  target_compile_options(backend_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=compute_90a,code=sm_90a>")
  if(NOT other_architectures)
    set(other_architectures OFF)
  endif()
  set_target_properties(backend_cuda PROPERTIES CUDA_ARCHITECTURES "${other_architectures}")
endif()
set_source_files_properties(nvidia/accelerator.cpp PROPERTIES
  COMPILE_DEFINITIONS TRAINRUN_OLDEST_ARCHITECTURE=${oldest_architecture})
# The front end only builds descriptors, and compiles in a fraction of the time unoptimised.
set_source_files_properties(nvidia/cudnn.cpp PROPERTIES
  COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS CUDNN_FRONTEND_SKIP_JSON_LIB)
