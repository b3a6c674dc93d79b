#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/job/topology.h"
#include "core/models/loss.h"
#include "core/models/model.h"
#include "core/optim/optimizer.h"
#include "core/plugin/axis.h"

namespace trainrun {

// The job's `train`.
struct TrainSettings {
  std::int64_t batch_size = 0;
  std::optional<std::int64_t> micro_batch_size;
  std::optional<std::int64_t> steps;
  std::int64_t epochs = 0;
  std::optional<std::int64_t> eval_every;
  std::uint64_t seed = 0;
  double clip_grad_norm = 0;
  DType precision = DType::f32;
  bool tf32 = false;
  bool recompute = false;
  bool replay = false;

  explicit TrainSettings(const Config& section);
};

// The shapes of one sample. Without labels, a graph ends with the scores.
struct SampleSpec {
  TensorSpec input;
  std::optional<TensorSpec> label;
  std::string source;

  static SampleSpec of(const Dataset& dataset) {
    return {dataset.input_spec(), dataset.label_spec(), dataset.source()};
  }
};

// What a job computes and in what layout. Reading one touches no data and no weights.
struct JobSpec {
  Config config;
  Topology topology;
  TrainSettings settings;
  std::unique_ptr<Model> model;
  Loss loss;
  OptimizerConfig optimizer;
  std::vector<Axis> axes;

  JobSpec(const Config& job, Topology nodes);

  DataNeeds needs() const;
  bool is_asynchronous() const { return !axes.empty() && axes[0].has(TRAINRUN_ASYNCHRONOUS); }
  // The whole model's forward graph for a micro-batch of `capacity` samples.
  Graph forward_graph(const SampleSpec& sample, std::int64_t capacity, Mode mode,
                      std::int64_t cache_length = 0) const;
  // How many scores the model gives in a row.
  std::int64_t score_columns(const SampleSpec& sample) const;
  // Throws unless the labels are among the model's classes.
  void check_labels(const Dataset& dataset) const;
};

}  // namespace trainrun
