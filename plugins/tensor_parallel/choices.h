#pragma once

#include <map>
#include <string>
#include <trainrun/plugin_graph.hpp>
#include <vector>

namespace tensor_parallel {

using namespace trainrun::plugin;

// How a value is spread over the ranks. The values of one family are cut at the same units.
struct Layout {
  int dimension = TRAINRUN_WHOLE;
  int family = -1;

  bool is_split() const { return dimension >= 0; }
};

struct Choice {
  const Factor* factor = nullptr;  // null if every rank computes the whole node
  int family = -1;
  // Where the factor leaves a partial sum, the layout after the ranks have added it up.
  Layout result;
};

// Decides, from the factors alone, how each node is split. A weight whose input is whole is split by its
// outputs; that split is carried through every node that allows it; and the next weight sums over it. So a
// transformer block gets Megatron's two all-reduces each way without being recognised as one.
class Choices {
 public:
  Choices(Context& context, const std::vector<Node>& nodes);

  const Choice& of(const Node& node) const { return choices_[node.index]; }
  std::int64_t units(int family) const { return families_[root(family)].units; }
  bool is_sequence(int family) const { return families_[root(family)].is_sequence; }
  // How the node wants this input cut. Side-by-side queries, keys and values make the weight before them
  // three groups too.
  Cut cut(const Node& node, int input) const;

 private:
  struct Family {
    int parent = 0;
    std::int64_t units = 0;
    bool is_sequence = false;
  };

  int root(int family) const;
  int new_family(std::int64_t units, bool is_sequence);
  Layout layout_of(int value) const;
  bool cuts_weight(const Node& node, const Factor& factor) const;
  std::string override_for(const Node& node);
  const Factor* continuing(const Node& node) const;
  const Factor* starting(const Node& node, bool by_rows) const;
  void choose(const Node& node);
  void join_family(const Node& node, Choice& choice);
  [[noreturn]] void refuse(const Node& node, const Factor& factor, std::int64_t units) const;

  Context& context_;
  Graph graph_;
  int ranks_;
  std::vector<Choice> choices_;
  std::vector<Family> families_;
  std::map<int, Layout> layouts_;
  std::map<int, int> groups_;
  std::map<std::pair<std::string, std::string>, bool> pattern_used_;
};

}  // namespace tensor_parallel
