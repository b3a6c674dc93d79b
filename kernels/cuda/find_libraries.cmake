# Finds what the toolkit lacks: in it, in the system, on CMAKE_PREFIX_PATH, or where the scripts install it.
# Lists what is missing, with how to install it, in `missing_libraries`.

set(cache $ENV{XDG_CACHE_HOME})
if(NOT cache)
  set(cache $ENV{HOME}/.cache)
endif()
file(GLOB scripts_environment ${cache}/trainrun/cuda-env/lib/python*/site-packages)
set(hints HINTS ${CUDAToolkit_LIBRARY_ROOT} ${CUDAToolkit_BIN_DIR}/.. ${scripts_environment} PATH_SUFFIXES include lib64 lib)

find_path(CUDNN_INCLUDE_DIR cudnn_graph.h ${hints})
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 ${hints})
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h ${hints})
find_path(NCCL_INCLUDE_DIR nccl.h ${hints})
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 ${hints})

set(major ${CUDAToolkit_VERSION_MAJOR})
set(missing_libraries)
if(NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  list(APPEND missing_libraries "  cuDNN 9: libcudnn9-dev-cuda-${major} from NVIDIA's apt repository, or pip install \
nvidia-cudnn-cu${major} and add its nvidia/cudnn folder to CMAKE_PREFIX_PATH")
endif()
if(NOT CUDNN_FRONTEND_INCLUDE_DIR)
  list(APPEND missing_libraries "  cuDNN's C++ front end: run scripts/test, or pip install --target FOLDER -r \
scripts/requirements-cuda.txt and add FOLDER to CMAKE_PREFIX_PATH")
endif()
if(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
  list(APPEND missing_libraries "  NCCL 2: libnccl-dev from NVIDIA's apt repository, or pip install \
nvidia-nccl-cu${major} and add its nvidia/nccl folder to CMAKE_PREFIX_PATH")
endif()
