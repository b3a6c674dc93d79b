// The C++ face of plugin_graph.h.
#pragma once

#include "trainrun/plugin.hpp"
#include "trainrun/plugin_graph.h"

namespace trainrun::plugin {

using Cut = trainrun_cut;

struct Value {
  std::vector<std::int64_t> shape;
  int parameter = -1;
  std::int64_t bytes = 0;
};

struct Factor {
  std::string name;
  std::int64_t units = 0;
  std::span<const Cut> inputs;
  std::span<const Cut> outputs;
  const trainrun_factor* handle = nullptr;
};

// A node as it was when it was asked for. It lasts until the hook returns.
struct Node {
  int index = 0;
  std::string op;
  std::string scope;
  int layer = 0;
  std::span<const std::int32_t> inputs;
  std::span<const std::int32_t> outputs;
  std::vector<Factor> factors;
  double flops = 0;
};

class Graph {
 public:
  explicit Graph(Context& context)
      : context_(context),
        api_(*static_cast<const trainrun_graph*>(host->extension(TRAINRUN_GRAPH_EXTENSION))) {}

  std::vector<Node> nodes() const {
    std::vector<Node> all;
    for (int index = 0, count = context_.call(api_.node_count); index < count; ++index) {
      const trainrun_node& raw = *context_.call(api_.node, index);
      const auto inputs = static_cast<std::size_t>(raw.input_count);
      const auto outputs = static_cast<std::size_t>(raw.output_count);
      all.push_back(
          {index, raw.op, raw.scope, raw.layer, {raw.inputs, inputs}, {raw.outputs, outputs}, {}, raw.flops});
      for (const trainrun_factor* f : std::span(raw.factors, static_cast<std::size_t>(raw.factor_count))) {
        all.back().factors.push_back({f->name, f->units, {f->inputs, inputs}, {f->outputs, outputs}, f});
      }
    }
    return all;
  }

  Value value(int id) const {
    const trainrun_value& raw = *context_.call(api_.value, id);
    return {{raw.shape, raw.shape + raw.dimensions}, raw.parameter, raw.bytes};
  }

  void set_input(const Node& node, int input, int value) {
    context_.call(api_.set_input, node.index, input, value);
  }
  int exchange(int value, const Node& beside, int forward, int backward, int dimension = TRAINRUN_FLAT,
               std::span<const std::int64_t> bounds = {}) {
    return context_.call(api_.exchange, value, beside.index, forward, backward, dimension, bounds.data());
  }
  void recompute(int value) { context_.call(api_.recompute, value); }
  void split_node(const Node& node, const Factor& factor, std::int64_t units, std::int64_t begin,
                  std::int64_t end) {
    context_.call(api_.split_node, node.index, factor.handle, units, begin, end);
  }
  void split_parameter(int parameter, Cut cut, std::int64_t units, std::int64_t begin, std::int64_t end) {
    context_.call(api_.split_parameter, parameter, cut, units, begin, end);
  }
  void shard_parameter(int parameter, int level, std::int64_t begin, std::int64_t end) {
    context_.call(api_.shard_parameter, parameter, level, begin, end);
  }
  void place_node(const Node& node, int chunk, int rank) {
    context_.call(api_.place_node, node.index, chunk, rank);
  }
  void reduce_last(int parameter) { context_.call(api_.reduce_last, parameter); }

 private:
  Context& context_;
  const trainrun_graph& api_;
};

class Schedule {
 public:
  explicit Schedule(Context& context)
      : context_(context),
        api_(*static_cast<const trainrun_schedule*>(host->extension(TRAINRUN_SCHEDULE_EXTENSION))) {}

  void prefer_micro_batches(int count) { context_.call(api_.prefer_micro_batches, count); }
  void request_micro_batches(int count) {
    // The first release has only the preference, which it always follows.
    const bool is_offered = api_.size > offsetof(trainrun_schedule, request_micro_batches);
    context_.call(is_offered ? api_.request_micro_batches : api_.prefer_micro_batches, count);
  }
  int micro_batches() const { return context_.call(api_.micro_batches); }
  bool training() const { return context_.call(api_.training) != 0; }
  void add(int kind, int chunk, int micro_batch, int peer = 0) {
    context_.call(api_.add_action, kind, chunk, micro_batch, peer);
  }

 private:
  Context& context_;
  const trainrun_schedule& api_;
};

}  // namespace trainrun::plugin
