// Tensor parallelism (Shoeybi et al., 2019): each rank computes a slice of every large layer.
#include <algorithm>

#include "choices.h"

namespace tensor_parallel {
namespace {

// Carries the choices out: cuts weights and nodes, and puts collectives where layouts differ.
class Rewrite {
 public:
  explicit Rewrite(Context& context)
      : graph_(context),
        nodes_(graph_.nodes()),
        choices_(context, nodes_),
        rank_(context.rank()),
        ranks_(context.ranks()) {}

  void run() {
    split_weights();
    for (const Node& node : nodes_) {
      const Choice& choice = choices_.of(node);
      bool has_gradient = false;
      for (int input = 0; input < std::ssize(node.inputs); ++input) {
        has_gradient |= states_[node.inputs[input]].has_gradient;
        graph_.set_input(node, input, provide(node, input));
      }
      State& output = states_[node.outputs[0]] = {node.outputs[0], choice.result, has_gradient};
      if (choice.factor == nullptr) continue;
      const std::vector<std::int64_t> units = unit_bounds(choice.family);
      graph_.split_node(node, *choice.factor, units.back(), units[rank_], units[rank_ + 1]);
      if (choice.factor->outputs[0].dimension != TRAINRUN_PARTIAL_SUM) continue;
      output.value = choice.result.is_split()
                         ? exchange(output.value, node, TRAINRUN_REDUCE_SCATTER, TRAINRUN_ALL_GATHER,
                                    choice.result, false)
                         : graph_.exchange(output.value, node, TRAINRUN_ALL_REDUCE, TRAINRUN_IDENTITY);
    }
  }

 private:
  // What has become of a value of the original graph.
  struct State {
    int value = -1;
    Layout layout;
    bool has_gradient = false;
    // Whole copies, for nodes that every rank computes alike and for nodes that each computes a part of.
    int for_whole_work = -1;
    int for_split_work = -1;
  };

  std::vector<std::int64_t> unit_bounds(int family) const {
    return even_bounds(choices_.units(family), ranks_);
  }

  // A weight is stored in parts if all its uses want the same ones.
  void split_weights() {
    struct Use {
      Cut cut;
      int family;
    };
    std::map<int, std::vector<Use>> uses;
    for (const Node& node : nodes_) {
      for (int input = 0; input < std::ssize(node.inputs); ++input) {
        const int value = node.inputs[input];
        const bool is_parameter = graph_.value(value).parameter >= 0;
        states_[value] = {value, {}, is_parameter};
        if (is_parameter) uses[value].push_back({choices_.cut(node, input), choices_.of(node).family});
      }
    }
    for (const auto& [value, all] : uses) {
      const Use first = all.front();
      const auto agrees = [&](const Use& use) {
        return use.cut.dimension == first.cut.dimension &&
               choices_.units(use.family) == choices_.units(first.family);
      };
      if (first.cut.dimension < 0 || !std::ranges::all_of(all, agrees)) continue;
      const std::vector<std::int64_t> units = unit_bounds(first.family);
      graph_.split_parameter(graph_.value(value).parameter, first.cut, units.back(), units[rank_],
                             units[rank_ + 1]);
      states_[value].layout = {first.cut.dimension, first.family};
    }
  }

  int exchange(int value, const Node& beside, int forward, int backward, Layout layout, bool value_is_part) {
    std::vector<std::int64_t> bounds = unit_bounds(layout.family);
    const std::int64_t units_held = value_is_part ? bounds[rank_ + 1] - bounds[rank_] : bounds.back();
    const std::int64_t unit = graph_.value(value).shape[layout.dimension] / units_held;
    for (std::int64_t& bound : bounds) bound *= unit;
    return graph_.exchange(value, beside, forward, backward, layout.dimension, bounds);
  }

  int whole_for_whole_work(State& state, const Node& node) {
    if (!state.layout.is_split()) return state.value;
    if (state.for_whole_work < 0) {
      state.for_whole_work =
          exchange(state.value, node, TRAINRUN_ALL_GATHER, TRAINRUN_SLICE, state.layout, true);
    }
    return state.for_whole_work;
  }

  // Each rank's part of the work gives only a part of the gradient, so backward sums them: once for all
  // consumers.
  int whole_for_split_work(State& state, const Node& node) {
    if (state.for_split_work >= 0) return state.for_split_work;
    if (state.layout.is_split()) {
      state.for_split_work =
          exchange(state.value, node, TRAINRUN_ALL_GATHER, TRAINRUN_REDUCE_SCATTER, state.layout, true);
      // Keeping the gathered sequence for backward would undo what splitting it saves.
      if (choices_.is_sequence(state.layout.family)) graph_.recompute(state.for_split_work);
    } else {
      state.for_split_work = state.has_gradient
                                 ? graph_.exchange(state.value, node, TRAINRUN_IDENTITY, TRAINRUN_ALL_REDUCE)
                                 : state.value;
    }
    return state.for_split_work;
  }

  int provide(const Node& node, int input) {
    State& state = states_[node.inputs[input]];
    const Choice& choice = choices_.of(node);
    if (choice.factor == nullptr) return whole_for_whole_work(state, node);
    const int dimension = choices_.cut(node, input).dimension;
    if (dimension < 0) return whole_for_split_work(state, node);
    if (dimension == state.layout.dimension) return state.value;
    return exchange(whole_for_whole_work(state, node), node, TRAINRUN_SLICE, TRAINRUN_ALL_GATHER,
                    {dimension, choice.family}, false);
  }

  Graph graph_;
  std::vector<Node> nodes_;
  Choices choices_;
  int rank_;
  int ranks_;
  std::map<int, State> states_;
};

struct TensorParallel {
  void partition(Context& context) {
    if (context.ranks() > 1) Rewrite(context).run();
  }
};

}  // namespace
}  // namespace tensor_parallel

TRAINRUN_STRATEGY(
    tensor_parallel::TensorParallel, .name = "tensor_parallel",
    .summary = "Each worker holds and computes a slice of every large layer.", .flags = TRAINRUN_REPLAYABLE,
    .options = {{.name = "sequence_parallel",
                 .type = TRAINRUN_OPTION_FLAG,
                 .default_value = "false",
                 .help = "Also split norms, dropout and residual sums, by position"},
                {.name = "column", .help = "Patterns of layers to split by their outputs", .is_list = true},
                {.name = "row", .help = "Patterns of layers to split by their inputs", .is_list = true},
                {.name = "replicate", .help = "Patterns of layers to leave whole", .is_list = true}})
