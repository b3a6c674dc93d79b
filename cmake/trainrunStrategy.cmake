# trainrun_add_strategy(NAME SOURCE...) adds the target NAME_strategy, which builds NAME.so.
# A strategy sees the public headers, and links nothing of trainrun.
function(trainrun_add_strategy name)
  add_library(${name}_strategy MODULE ${ARGN})
  target_link_libraries(${name}_strategy PRIVATE trainrun::plugin)
  set_target_properties(${name}_strategy PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden)
endfunction()
