#include "core/train/export.h"

#include <algorithm>

#include "core/checkpoint/finite.h"
#include "core/io/safetensors.h"

namespace trainrun {
namespace {

// Consecutive elements of a rank's piece, and the runs of the whole tensor that they are.
struct Block {
  struct Header {
    std::int64_t parameter = kNone;  // kNone ends a rank's blocks
    std::int64_t runs = 0;
    std::int64_t values = 0;
  } header;
  std::vector<Range> runs;
  std::vector<float> values;
};

bool is_exported(const Parameter& parameter, Exported what) {
  return what == Exported::gradients ? parameter.trainable : parameter.role != Parameter::Role::cache;
}

void for_each_own_block(Worker& worker, Exported what, Replicas replicas,
                        const std::function<void(const Block&)>& visit) {
  constexpr std::int64_t kBlockElements = 1 << 17;
  const std::vector<Parameter>& parameters = worker.weights().parameters();
  Block block;
  for (int index = 0; index < std::ssize(parameters); ++index) {
    Piece piece = parameters[index].piece;
    if (!is_exported(parameters[index], what) || (piece.replica == 0) != (replicas == Replicas::first))
      continue;
    if (parameters[index].served && parameters[index].is_sparse() && piece.held()) {
      // The servers have the only copy.
      if (replicas == Replicas::others) continue;
      piece = Piece::whole(parameters[index].shape);
    }
    for (std::int64_t first = piece.owned.begin; first < piece.owned.end; first += kBlockElements) {
      const Range part{first, std::min(piece.owned.end, first + kBlockElements)};
      block.values.resize(part.size());
      if (what == Exported::gradients) {
        worker.read_gradient(index, part, block.values.data());
      } else {
        worker.read_weight(index, part, block.values.data());
      }
      block.runs.clear();
      for_each_run(piece, parameters[index].shape, part, [&](Range local, std::int64_t global) {
        block.runs.push_back({global, global + local.size()});
      });
      block.header = {index, std::ssize(block.runs), part.size()};
      visit(block);
    }
  }
}

void send_block(RankRuntime& runtime, const Block& block) {
  Communicator& world = runtime.host_world();
  world.send(runtime.host_stream(), &block.header, sizeof block.header, 0);
  if (block.header.parameter == kNone) return;
  world.send(runtime.host_stream(), block.runs.data(), block.runs.size() * sizeof(Range), 0);
  world.send(runtime.host_stream(), block.values.data(), block.values.size() * sizeof(float), 0);
}

bool receive_block(RankRuntime& runtime, int from, Block& block) {
  Communicator& world = runtime.host_world();
  world.receive(runtime.host_stream(), &block.header, sizeof block.header, from);
  if (block.header.parameter == kNone) return false;
  block.runs.resize(block.header.runs);
  block.values.resize(block.header.values);
  world.receive(runtime.host_stream(), block.runs.data(), block.runs.size() * sizeof(Range), from);
  world.receive(runtime.host_stream(), block.values.data(), block.values.size() * sizeof(float), from);
  return true;
}

}  // namespace

void gather_tensors(Worker& worker, Exported what, Replicas replicas, const RunVisitor& visit) {
  RankRuntime& runtime = worker.runtime();
  Communicator& world = runtime.host_world();
  if (world.rank() != 0) {
    for_each_own_block(worker, what, replicas, [&](const Block& block) { send_block(runtime, block); });
    send_block(runtime, {});
  } else {
    const auto visit_runs = [&](const Block& block) {
      const float* values = block.values.data();
      for (const Range& run : block.runs) {
        visit(static_cast<int>(block.header.parameter), run, values);
        values += run.size();
      }
    };
    for_each_own_block(worker, what, replicas, visit_runs);
    Block block;
    for (int from = 1; from < world.size(); ++from) {
      while (receive_block(runtime, from, block)) visit_runs(block);
    }
  }
  // No rank may leave while its blocks are still on their way.
  world.barrier(runtime.host_stream());
}

HostTensors collect(Worker& worker, Exported what) {
  const std::vector<Parameter>& parameters = worker.weights().parameters();
  HostTensors tensors(parameters.size());
  gather_tensors(worker, what, Replicas::first, [&](int index, Range run, const float* values) {
    tensors[index].resize(element_count(parameters[index].shape));
    std::copy_n(values, run.size(), tensors[index].data() + run.begin);
  });
  return tensors;
}

void export_weights(Worker& worker, const std::filesystem::path& file) {
  if (worker.runtime().network().rank != 0)
    return gather_tensors(worker, Exported::weights, Replicas::first, {});
  const std::vector<Parameter>& parameters = worker.weights().parameters();
  std::vector<SafetensorsWriter::Entry> entries;
  for (const Parameter& parameter : parameters) {
    if (is_exported(parameter, Exported::weights)) entries.push_back({parameter.name, parameter.shape});
  }
  SafetensorsWriter::Metadata metadata;
  if (const auto table = worker.plan().job().needs().table) metadata[kVocabularyKey] = table->vocabulary;
  SafetensorsWriter writer(file, entries, metadata);
  gather_tensors(worker, Exported::weights, Replicas::first, [&](int index, Range run, const float* values) {
    const Parameter& parameter = parameters.at(index);
    if (changes_in_training(parameter))
      refuse_nonfinite({values, values + run.size()}, parameter.name, "the model");
    writer.write(parameter.name, run, values);
  });
  writer.commit();
}

}  // namespace trainrun
