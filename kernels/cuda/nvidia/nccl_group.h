#pragma once

#include <cuda_runtime_api.h>

#include "kernels/cuda/nvidia/peers.h"

namespace trainrun::cuda {

// `byte` is one byte of device memory, for barriers. `handle_of` gives a stream's CUDA handle.
std::unique_ptr<Communicator> connect_group(std::shared_ptr<Peers> peers, const GroupRendezvous& group,
                                            Memory byte, cudaStream_t (*handle_of)(Stream&));

}  // namespace trainrun::cuda
