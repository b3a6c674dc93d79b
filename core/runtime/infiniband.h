#pragma once

namespace trainrun {

// Whether this machine has an InfiniBand port that is up, and that NCCL has not been told to leave alone.
bool has_infiniband();
// Makes NCCL fail rather than fall back to sockets, which it would not encrypt.
void insist_on_infiniband();
// For a job in which NCCL serves one node only. Its ports admit anyone.
void keep_nccl_on_loopback();

}  // namespace trainrun
