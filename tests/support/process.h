#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "tests/support/files.h"

namespace trainrun::testing {

// Long enough for a loaded machine; only a failing test waits this long.
inline constexpr std::chrono::seconds kPatience{120};

struct ProcessResult {
  int status = 0;  // 128+N after signal N
  std::string out;
  std::string err;
};
std::ostream& operator<<(std::ostream& stream, const ProcessResult& result);

struct ProcessOptions {
  // By default, a fresh folder that lives as long as the process object.
  std::filesystem::path directory;
  // Added to this process's environment.
  std::map<std::string, std::string> environment;
};

// A running program, killed if it outlives this object.
class Process {
 public:
  explicit Process(const std::vector<std::string>& arguments, const ProcessOptions& options = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  void signal(int number) const;
  // What it has written so far.
  std::string out() const;
  std::string err() const;
  // Throws if it has not ended after kPatience.
  ProcessResult wait();

 private:
  TempDir folder_;
  pid_t pid_ = 0;
  std::optional<int> status_;
};

ProcessResult run_process(const std::vector<std::string>& arguments, const ProcessOptions& options = {});

// The command line that runs build/bin/trainrun with these arguments.
std::vector<std::string> trainrun_command(std::vector<std::string> arguments);
ProcessResult run_trainrun(const std::vector<std::string>& arguments, const ProcessOptions& options = {});

// Whether the condition came true within kPatience.
bool eventually(const std::function<bool()>& condition);
// A zombie is not running.
bool is_running(pid_t pid);

}  // namespace trainrun::testing
