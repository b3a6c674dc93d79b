# find_package(trainrun) gives trainrun::trainrun (the C++ API), trainrun::plugin (the headers of a strategy),
# trainrun::cli (the program) and trainrun_add_strategy().
include(${CMAKE_CURRENT_LIST_DIR}/trainrunTargets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/trainrunStrategy.cmake)
