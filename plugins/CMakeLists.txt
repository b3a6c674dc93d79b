# Each folder is one strategy.
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
list(REMOVE_ITEM entries CMakeLists.txt)
add_custom_target(plugins)
foreach(name IN LISTS entries)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  trainrun_add_plugin(plugin_${name} ${TRAINRUN_PLUGIN_DIR} ${name} ${sources})
  add_dependencies(plugins plugin_${name})
endforeach()
