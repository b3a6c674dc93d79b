find_package(CLI11 REQUIRED)
find_package(spdlog REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(libssh REQUIRED IMPORTED_TARGET libssh)
pkg_check_modules(protobuf REQUIRED IMPORTED_TARGET protobuf)

# Nothing here is on the path of a training step, and it compiles much sooner with little optimisation.
add_compile_options(-Og)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/main.cpp)
add_library(trainrun_cli STATIC ${sources})
trainrun_unite_folders(trainrun_cli)
target_link_libraries(trainrun_cli
  PUBLIC trainrun_core
  PRIVATE CLI11::CLI11 spdlog::spdlog nlohmann_json::nlohmann_json PkgConfig::libssh
    PkgConfig::protobuf)
set_source_files_properties(commands/run.cpp PROPERTIES COMPILE_DEFINITIONS TRAINRUN_VERSION="${PROJECT_VERSION}")

add_executable(trainrun main.cpp)
target_link_libraries(trainrun PRIVATE trainrun_cli)
set_target_properties(trainrun PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${TRAINRUN_BIN_DIR})
# A copy on another host finds its libraries here. Unlike RUNPATH, RPATH also serves what they load.
set_target_properties(trainrun PROPERTIES
  BUILD_RPATH "$ORIGIN/../lib/trainrun/runtime" INSTALL_RPATH "$ORIGIN/../lib/trainrun/runtime" EXPORT_NAME cli)
target_link_options(trainrun PRIVATE LINKER:--disable-new-dtags)
