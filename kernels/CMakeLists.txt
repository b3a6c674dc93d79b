find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

# The accelerator interface: all that the core and a back-end module share.
file(GLOB interface_sources CONFIGURE_DEPENDS *.cpp)
add_library(trainrun_accelerator STATIC ${interface_sources})
target_include_directories(trainrun_accelerator PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(trainrun_accelerator PUBLIC fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})

add_subdirectory(cpu)
add_subdirectory(cuda)
