#pragma once

#include "client.h"

namespace ps {

// A worker's view of the dense parameters on the servers. In a synchronous job, the first worker of each node
// pushes and pulls for all of them.
class DenseParameters {
 public:
  DenseParameters(Context& context, Client& client, const Options& options);

  // `first` and `last` say where the step's batch is among those of the push.
  void reduce(Context& context, const Bucket& bucket, bool first, bool last);
  void start_pull(Context& context);
  void finish_pull(Context& context);
  // Brings the gradients that the host needs to the device.
  void fetch(Context& context);

 private:
  struct Entry {
    Tensor weight, gradient;
    Tensor earlier_gradients;
    std::vector<std::int64_t> bounds;  // of the servers' parts
    std::vector<std::int64_t> tickets;
  };

  void ask_for(Serving& serving, int index, int purpose);
  void receive(Context& context, const Entry& entry, Tensor target);

  Client& client_;
  std::map<int, Entry> entries_;
  int node_size_ = 1;
  int node_group_ = 0;
  bool leads_ = true;
};

}  // namespace ps
