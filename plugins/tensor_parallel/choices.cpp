#include "choices.h"

#include <fnmatch.h>

#include <algorithm>
#include <numeric>
#include <stdexcept>

namespace tensor_parallel {
namespace {

bool sums(const Factor& factor) { return factor.outputs[0].dimension == TRAINRUN_PARTIAL_SUM; }

// Matrix products and table look-ups: the work that is worth a collective.
bool is_heavy(const Node& node) { return node.flops > 0 || std::ranges::any_of(node.factors, sums); }

}  // namespace

Choices::Choices(Context& context, const std::vector<Node>& nodes)
    : context_(context), graph_(context), ranks_(context.ranks()) {
  for (const char* option : {"column", "row", "replicate"}) {
    for (int index = 0; index < context.option_count(option); ++index)
      pattern_used_[{option, context.text(option, index)}];
  }
  for (const Node& node : nodes) choose(node);
  for (const auto& [pattern, used] : pattern_used_) {
    if (used) continue;
    throw std::runtime_error(
        "the pattern '" + pattern.second + "' in '" + pattern.first +
        "' matches no layer with a weight to split. Use a weight's name without '.weight'.");
  }
  if (families_.empty()) {
    throw std::runtime_error("found no weight to split " + std::to_string(ranks_) +
                             " ways. List this strategy last, or give it a smaller 'size'.");
  }
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    for (int input = 0; input < std::ssize(node->inputs); ++input) {
      if (const Cut wanted = cut(*node, input); wanted.groups > 1)
        groups_[node->inputs[input]] = wanted.groups;
    }
  }
}

Cut Choices::cut(const Node& node, int input) const {
  const Factor* factor = of(node).factor;
  if (factor == nullptr || factor->inputs[input].dimension < 0) return {TRAINRUN_WHOLE, 1};
  const auto inherited = groups_.find(node.outputs[0]);
  return {factor->inputs[input].dimension,
          factor->inputs[input].groups * (inherited == groups_.end() ? 1 : inherited->second)};
}

int Choices::root(int family) const {
  while (families_[family].parent != family) family = families_[family].parent;
  return family;
}

int Choices::new_family(std::int64_t units, bool is_sequence) {
  families_.push_back({static_cast<int>(families_.size()), units, is_sequence});
  return families_.back().parent;
}

Layout Choices::layout_of(int value) const {
  const auto found = layouts_.find(value);
  return found == layouts_.end() ? Layout() : found->second;
}

bool Choices::cuts_weight(const Node& node, const Factor& factor) const {
  for (std::size_t input = 0; input < node.inputs.size(); ++input) {
    if (factor.inputs[input].dimension >= 0 && graph_.value(node.inputs[input]).parameter >= 0) return true;
  }
  return false;
}

std::string Choices::override_for(const Node& node) {
  const auto has_weight = [&](const Factor& factor) { return cuts_weight(node, factor); };
  if (!is_heavy(node) || std::ranges::none_of(node.factors, has_weight)) return {};
  std::string asked;
  for (auto& [pattern, used] : pattern_used_) {
    if (fnmatch(pattern.second.c_str(), node.scope.c_str(), 0) != 0) continue;
    used = true;
    // Options come in the order column, replicate, row.
    if (asked != "replicate") asked = pattern.first;
  }
  return asked;
}

// The factor along which the node's inputs are split already.
const Factor* Choices::continuing(const Node& node) const {
  const bool has_weight =
      std::ranges::any_of(node.inputs, [&](int input) { return graph_.value(input).parameter >= 0; });
  for (std::size_t input = 0; input < node.inputs.size(); ++input) {
    const Layout layout = layout_of(node.inputs[input]);
    for (const Factor& factor : node.factors) {
      if (!layout.is_split() || factor.inputs[input].dimension != layout.dimension) continue;
      if (is_heavy(node) && has_weight && !cuts_weight(node, factor)) continue;
      if (factor.units >= ranks_) return &factor;
      // Gathering for attention would have every rank compute all of it, which nobody asks for knowingly.
      if (is_heavy(node) && !has_weight) refuse(node, factor, factor.units);
    }
  }
  return nullptr;
}

// A factor that splits the node's weight: one that sums if `by_rows`, else one that does not, if there is
// such.
const Factor* Choices::starting(const Node& node, bool by_rows) const {
  const Factor* best = nullptr;
  for (const Factor& factor : node.factors) {
    if (cuts_weight(node, factor) && (best == nullptr || sums(factor) == by_rows)) best = &factor;
  }
  return best;
}

void Choices::choose(const Node& node) {
  Choice& choice = choices_.emplace_back();
  const std::string asked = override_for(node);
  if (asked == "replicate") return;
  choice.factor = asked.empty() ? continuing(node) : starting(node, asked == "row");
  if (choice.factor == nullptr && is_heavy(node)) {
    const Factor* fresh = starting(node, false);
    if (fresh != nullptr && fresh->units >= ranks_) choice.factor = fresh;
  }
  if (choice.factor == nullptr) return;

  join_family(node, choice);
  if (sums(*choice.factor)) {
    const std::vector<std::int64_t> shape = graph_.value(node.outputs[0]).shape;
    const bool by_sequence = context_.flag("sequence_parallel") && shape.size() == 3 && shape[1] >= ranks_;
    if (by_sequence) choice.result = {1, new_family(shape[1], true)};
  } else {
    choice.result = {choice.factor->outputs[0].dimension, choice.family};
  }
  layouts_[node.outputs[0]] = choice.result;
}

void Choices::join_family(const Node& node, Choice& choice) {
  choice.family = new_family(choice.factor->units, false);
  for (std::size_t input = 0; input < node.inputs.size(); ++input) {
    const Layout layout = layout_of(node.inputs[input]);
    if (!layout.is_split() || layout.dimension != choice.factor->inputs[input].dimension) continue;
    Family& older = families_[root(layout.family)];
    Family& newer = families_[root(choice.family)];
    older.units = std::gcd(older.units, newer.units);
    newer.parent = older.parent;
  }
  if (units(choice.family) < ranks_) refuse(node, *choice.factor, units(choice.family));
}

void Choices::refuse(const Node& node, const Factor& factor, std::int64_t units) const {
  throw std::runtime_error("cannot split the " + factor.name + " of '" + node.scope + "' over " +
                           std::to_string(ranks_) + " ranks: they make only " + std::to_string(units) +
                           (units == 1 ? " part" : " parts") + ". Use a 'size' of at most " +
                           std::to_string(units) + ".");
}

}  // namespace tensor_parallel
