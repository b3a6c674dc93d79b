#include "tests/kernels/nvidia/stand_in_nccl.h"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

using trainrun::testing::stand_in_nccl;

struct ncclComm {
  std::string id;
  int rank;
  int size;
  // A call takes effect only when it has been polled for.
  std::vector<std::function<void()>> sends, receives;
  int polls_left = 2;
  bool finalized = false;
};

namespace {

using Bytes = std::vector<char>;

std::mutex mutex;
std::condition_variable delivered;
std::map<std::tuple<std::string, int, int>, std::deque<Bytes>> mail;
std::atomic<int> next_id = 0;
thread_local bool in_group = false;
thread_local ncclComm* grouped = nullptr;

std::size_t bytes_of(std::size_t count, ncclDataType_t type) { return count * (type == ncclFloat32 ? 4 : 1); }

const char* at(const void* start, std::size_t offset) { return static_cast<const char*>(start) + offset; }

void post(ncclComm* comm, int to, const void* data, std::size_t bytes) {
  comm->sends.emplace_back([=] {
    const std::lock_guard lock(mutex);
    mail[{comm->id, comm->rank, to}].emplace_back(at(data, 0), at(data, bytes));
    delivered.notify_all();
  });
}

void collect(ncclComm* comm, int from, const void* target, std::size_t bytes, bool adds = false) {
  comm->receives.emplace_back([=] {
    std::unique_lock lock(mutex);
    std::deque<Bytes>& box = mail[{comm->id, from, comm->rank}];
    delivered.wait(lock, [&] { return !box.empty(); });
    const Bytes& message = box.front();
    auto* sums = static_cast<float*>(const_cast<void*>(target));
    if (message.size() != bytes) {
      stand_in_nccl.forced_state = ncclInvalidUsage;
    } else if (adds) {
      std::transform(sums, sums + bytes / 4, reinterpret_cast<const float*>(message.data()), sums,
                     std::plus());
    } else {
      std::ranges::copy(message, reinterpret_cast<char*>(sums));
    }
    box.pop_front();
  });
}

// Buffers may overlap only as an in-place call's do.
bool is_placed(const void* part, std::size_t bytes, const void* whole, int parts, int index) {
  return part == at(whole, index * bytes) || at(part, bytes) <= at(whole, 0) ||
         at(whole, parts * bytes) <= at(part, 0);
}

ncclResult_t for_each_member(ncclComm* comm, bool valid, const std::function<void(int)>& add) {
  if (!valid || !in_group || comm->polls_left > 0 || comm->finalized) return ncclInvalidUsage;
  grouped = comm;
  for (int member = 0; member < comm->size; ++member) add(member);
  return ncclSuccess;
}

}  // namespace

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  // It is not text.
  *id = {};
  id->internal[NCCL_UNIQUE_ID_BYTES - 1] = static_cast<char>(++next_id);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (config->blocking != 0 || id.internal[NCCL_UNIQUE_ID_BYTES - 1] == 0) return ncclInvalidArgument;
  *comm = new ncclComm{{id.internal, sizeof id.internal}, rank, size};
  ++stand_in_nccl.communicators;
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  if (comm->polls_left > 0 && --comm->polls_left == 0) {
    for (auto* calls : {&comm->sends, &comm->receives}) {
      for (const auto& call : *calls) call();
      calls->clear();
    }
  }
  *state = stand_in_nccl.forced_state;
  if (*state == ncclSuccess && comm->polls_left > 0) *state = ncclInProgress;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  comm->finalized = true;
  comm->polls_left = 2;
  return ncclInProgress;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (!comm->finalized || comm->polls_left > 0) return ncclInvalidUsage;
  delete comm;
  --stand_in_nccl.communicators;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t status) {
  return status == ncclRemoteError ? "remote error" : "misuse";
}
const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

ncclResult_t ncclGroupStart() {
  in_group = true;
  grouped = nullptr;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  in_group = false;
  if (grouped == nullptr) return ncclSuccess;
  grouped->polls_left = 2;
  return ncclInProgress;
}

ncclResult_t ncclReduce(const void* source, void* target, size_t count, ncclDataType_t type, ncclRedOp_t,
                        int root, ncclComm_t comm, cudaStream_t) {
  const std::size_t bytes = bytes_of(count, type);
  return for_each_member(comm, is_placed(source, bytes, target, 1, 0), [&](int member) {
    if (member == root) post(comm, root, source, bytes);
    if (comm->rank == root) collect(comm, member, target, bytes, member > 0);
  });
}

ncclResult_t ncclAllReduce(const void* source, void* target, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
  return for_each_member(
      comm, true, [&](int root) { ncclReduce(source, target, count, type, reduction, root, comm, stream); });
}

ncclResult_t ncclReduceScatter(const void* whole, void* part, size_t count, ncclDataType_t type, ncclRedOp_t,
                               ncclComm_t comm, cudaStream_t) {
  const std::size_t bytes = bytes_of(count, type);
  return for_each_member(comm, is_placed(part, bytes, whole, comm->size, comm->rank), [&](int member) {
    post(comm, member, at(whole, member * bytes), bytes);
    collect(comm, member, part, bytes, member > 0);
  });
}

ncclResult_t ncclAllGather(const void* part, void* whole, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t) {
  const std::size_t bytes = bytes_of(count, type);
  return for_each_member(comm, is_placed(part, bytes, whole, comm->size, comm->rank), [&](int member) {
    post(comm, member, part, bytes);
    collect(comm, member, at(whole, member * bytes), bytes);
  });
}

ncclResult_t ncclBroadcast(const void* source, void* target, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t) {
  const std::size_t bytes = bytes_of(count, type);
  return for_each_member(comm, is_placed(source, bytes, target, 1, 0), [&](int member) {
    if (comm->rank == root) post(comm, member, source, bytes);
    if (member == root) collect(comm, root, target, bytes);
  });
}

ncclResult_t ncclSend(const void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t) {
  return for_each_member(comm, true, [&](int member) {
    if (member == peer) post(comm, peer, data, bytes_of(count, type));
  });
}

ncclResult_t ncclRecv(void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t) {
  return for_each_member(comm, true, [&](int member) {
    if (member == peer) collect(comm, peer, data, bytes_of(count, type));
  });
}
