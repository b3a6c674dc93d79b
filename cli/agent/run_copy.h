#pragma once

#include <optional>

#include "cli/agent/protocol.h"
#include "cli/system/files.h"

namespace trainrun {

// The copy of a run's newest checkpoint that this host keeps. A new one replaces it only when it is whole.
class RunCopy {
 public:
  // With an empty path there is no copy.
  explicit RunCopy(const std::string& folder);
  RunCopy(const RunCopy&) = delete;
  RunCopy& operator=(const RunCopy&) = delete;
  ~RunCopy() { drop_arriving(); }

  // Returns why the copy has just failed, if it has.
  std::optional<std::string> receive(const CopyPart& part);
  void remove() const;

 private:
  void store(const CopyPart& part);
  void drop_arriving();

  std::filesystem::path folder_;
  std::filesystem::path arriving_;
  // Not flushed to disk, which could silence the agent for longer than the launcher waits.
  std::optional<OutputFile> file_;
  std::string name_;
  bool failed_ = false;
};

}  // namespace trainrun
