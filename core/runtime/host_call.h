#pragma once

#include "core/graph/host_op.h"
#include "kernels/kernel.h"
#include "kernels/stream.h"

namespace trainrun {

// How much pinned memory the operands of a "host" or "host_grad" node take.
std::size_t staging_bytes(const KernelSpec& spec);

// Copies the inputs to `staging`, runs the op there in stream order, and copies the outputs back. `spec` and
// `op` must last until then.
void enqueue_host_call(Stream& stream, const KernelSpec& spec, const HostOp& op, void* const* operands,
                       std::byte* staging);

}  // namespace trainrun
