# Built on request, by bench/run.
find_library(DNNL_LIBRARY dnnl REQUIRED)
add_executable(sgemm_rate EXCLUDE_FROM_ALL sgemm_rate.cpp)
target_link_libraries(sgemm_rate PRIVATE ${DNNL_LIBRARY})
