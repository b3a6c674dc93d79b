find_package(GTest REQUIRED)
find_package(nlohmann_json REQUIRED)
include(GoogleTest)

# Tests spend their time in the product, and compile much sooner unoptimised.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-O0>")

# The preset has every process write its reports to this folder.
if(TRAINRUN_SANITIZE)
  set(reports ${PROJECT_BINARY_DIR}/reports)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/CTestCustom.cmake @ONLY CONTENT [[
set(CTEST_CUSTOM_PRE_TEST "\"@CMAKE_COMMAND@\" -E rm -rf \"@reports@\"" "\"@CMAKE_COMMAND@\" -E make_directory \"@reports@\"")
set(CTEST_CUSTOM_POST_TEST "\"@CMAKE_COMMAND@\" \"-DFOLDER=@reports@\" -P \"@PROJECT_SOURCE_DIR@/cmake/sanitizer_reports.cmake\"")
]])
endif()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
trainrun_unite_folders(test_support)
target_link_libraries(test_support PUBLIC trainrun_core GTest::gtest GTest::gmock nlohmann_json::nlohmann_json)
target_compile_definitions(test_support PRIVATE TRAINRUN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# What the program loads in tests, and what with_test_modules() in support/jobs.h points it to.
add_custom_target(test_modules)
add_library(backend_delayed MODULE backends/delayed.cpp backends/recording.cpp)
target_link_libraries(backend_delayed PRIVATE trainrun_cpu)
set_target_properties(backend_delayed PROPERTIES PREFIX "" OUTPUT_NAME delayed LIBRARY_OUTPUT_DIRECTORY backends)
add_dependencies(test_modules backend_delayed plugins make_clicks)
add_library(backend_paced MODULE backends/paced.cpp)
target_link_libraries(backend_paced PRIVATE trainrun_cpu)
set_target_properties(backend_paced PROPERTIES PREFIX "" OUTPUT_NAME paced LIBRARY_OUTPUT_DIRECTORY backends)
add_dependencies(test_modules backend_paced)
file(GLOB plugin_sources CONFIGURE_DEPENDS plugins/*.c plugins/*.cpp)
foreach(source IN LISTS plugin_sources)
  cmake_path(GET source STEM name)
  trainrun_add_strategy(${name} ${source})
  set_target_properties(${name}_strategy PROPERTIES LIBRARY_OUTPUT_DIRECTORY plugins)
  add_dependencies(test_modules ${name}_strategy)
endforeach()

# Strategies in plain C, as they would have been built against the first release.
add_library(released_sum MODULE ../examples/strategies/sum.c)
add_library(released_mixing MODULE abi/mixing.c)
foreach(name IN ITEMS released_sum released_mixing)
  target_include_directories(${name} PRIVATE abi/released)
  set_target_properties(${name} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY plugins)
endforeach()

# What e2e/faults preloads to lose an agent in its first moment.
add_library(dying_agent MODULE support/dying_agent.c)
set_target_properties(dying_agent PROPERTIES PREFIX "")
add_dependencies(test_modules dying_agent)

# A user's program, which e2e/api launches.
add_executable(api_program api_program/main.cpp)
target_link_libraries(api_program PRIVATE trainrun_api)
add_dependencies(test_modules released_sum api_program top_k_strategy power_sgd_strategy gossip_strategy sum_strategy
  sign_sgd_strategy muon_strategy released_mixing)

# One test program for each folder of *_test.cpp files: core/data becomes core_data_test.
file(GLOB_RECURSE test_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
list(TRANSFORM test_files REPLACE "/[^/]*$" "" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)
list(FILTER folders EXCLUDE REGEX "^kernels(/nvidia)?$")
add_subdirectory(kernels)
foreach(folder IN LISTS folders)
  string(REPLACE "/" "_" name ${folder}_test)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${name} ${sources})
  trainrun_unite_folders(${name})
  target_link_libraries(${name} PRIVATE test_support GTest::gtest_main)
  if(folder STREQUAL "cli")
    target_link_libraries(${name} PRIVATE trainrun_cli)
  elseif(folder STREQUAL "core/api")
    target_link_libraries(${name} PRIVATE trainrun_api)
  elseif(folder MATCHES "^e2e|^abi|^core/comm")
    add_dependencies(${name} trainrun test_modules)
  endif()
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)
endforeach()

# The kernels above ran with the machine's best instruction set. A process chooses only once.
foreach(set IN ITEMS portable avx2 avx512)
  add_test(NAME InstructionSet.${set} COMMAND kernels_cpu_test --gtest_filter=Attention.*:RowKernels.*:RowLoops.*:Image*:TableRows.*)
  set_tests_properties(InstructionSet.${set} PROPERTIES ENVIRONMENT TRAINRUN_MAX_ISA=${set})
endforeach()

# What interop/tokenizers/compare.py compares with Hugging Face.
add_executable(tokenizer_probe interop/tokenizers/probe.cpp)
target_link_libraries(tokenizer_probe PRIVATE trainrun_core nlohmann_json::nlohmann_json)

# What interop/chat compares with jinja2.
add_executable(template_probe interop/chat/template_probe.cpp)
target_link_libraries(template_probe PRIVATE trainrun_core)

# What fuzz/run builds with Clang.
if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  add_executable(fuzzer fuzz/targets.cpp)
  target_link_libraries(fuzzer PRIVATE trainrun_core nlohmann_json::nlohmann_json -fsanitize=fuzzer)
endif()
