#pragma once

#include "core/job/config.h"
#include "core/onnx/tensor_roles.h"

namespace trainrun::onnx {

// Which initializers a job trains: what the file shows them to be, unless `model.freeze` or `model.train`
// says.
class TrainedTensors {
 public:
  TrainedTensors(const Config& section, const File& file, const Import& import);

  // Those that become parameters of the graph, trained or not. The others become constants.
  const std::set<std::string>& weights() const { return weights_; }
  bool contains(const std::string& name) const { return trained_.contains(name); }
  // What the job's patterns may name, besides the graph's parameters.
  const std::vector<std::string>& candidates() const { return candidates_; }
  // Refuses to guess: throws, with the lines to add to the job, if neither the file nor the job says for a
  // tensor.
  void expect_settled() const;

 private:
  std::string question() const;

  Config section_;
  const File& file_;
  std::set<std::string> weights_, trained_;
  std::vector<std::string> candidates_, unsettled_;
};

}  // namespace trainrun::onnx
