#pragma once

#include <filesystem>

#include "core/train/worker.h"

namespace trainrun {

enum class Exported : std::uint8_t { weights, gradients };

// Rank 0 writes whole tensors to `file`, from blocks that their owners send it, so that no rank ever holds
// the whole model. All ranks take part. Of replicated pieces, the first replica's is written, or the last
// one's.
void export_tensors(Worker& worker, Exported what, const std::filesystem::path& file,
                    bool last_replica = false);

}  // namespace trainrun
