cmake_minimum_required(VERSION 3.25)

find_program(TRAINRUN_CCACHE ccache)
if(TRAINRUN_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_C_COMPILER_LAUNCHER ${TRAINRUN_CCACHE})
  set(CMAKE_CXX_COMPILER_LAUNCHER ${TRAINRUN_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${TRAINRUN_CCACHE})
endif()

project(trainrun VERSION 0.1.0 LANGUAGES C CXX)

option(TRAINRUN_TESTS "Build the tests" ON)
option(TRAINRUN_WERROR "Treat compiler warnings as errors" OFF)
option(TRAINRUN_UNITY "Compile each folder as one unit: much quicker from scratch, slower after an edit" OFF)
option(TRAINRUN_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

include(cmake/settings.cmake)

add_subdirectory(kernels)
add_subdirectory(core)
add_subdirectory(plugins)
add_subdirectory(cli)
add_subdirectory(examples)
add_subdirectory(bench)
if(TRAINRUN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
