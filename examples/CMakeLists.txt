add_executable(make_clicks data/make_clicks.cpp)
set_target_properties(make_clicks PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${TRAINRUN_BIN_DIR})

# The data of configs/wdl_clicks.yml.
set(clicks ${PROJECT_BINARY_DIR}/clicks.csv)
add_custom_command(OUTPUT ${clicks} COMMAND make_clicks ${clicks} 100000 76923 DEPENDS make_clicks)
add_custom_target(clicks ALL DEPENDS ${clicks})
