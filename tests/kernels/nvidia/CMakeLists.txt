# The calls into NVIDIA's libraries, with stand-ins for what needs a GPU.
find_package(CUDAToolkit REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(nvidia_test ${sources} "$<FILTER:$<TARGET_OBJECTS:backend_cuda>,EXCLUDE,/(accelerator|gpu|streams)[.]cpp>")
target_include_directories(nvidia_test SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR} ${NCCL_INCLUDE_DIR})
target_compile_definitions(nvidia_test PRIVATE TRAINRUN_DRIVER_STUB="${CUDA_cuda_driver_LIBRARY}")
target_link_libraries(nvidia_test PRIVATE op_cases CUDA::cudart CUDA::cublasLt ${CUDNN_LIBRARY} GTest::gmock_main)
add_test(NAME Nvidia.Calls COMMAND nvidia_test)
