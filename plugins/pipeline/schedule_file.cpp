#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <sstream>
#include <stdexcept>

#include "schedules.h"

namespace pipeline {
namespace {

constexpr std::uintmax_t kMaxBytes = 16 << 20;

Action parse_action(const std::string& word, int rank, const std::string& where) {
  constexpr std::size_t kMaxDigits = 5;
  const std::size_t letter = word.find_first_not_of("0123456789");
  const std::size_t kind =
      letter == std::string::npos ? letter : std::string_view("FBIWfbiw").find(word[letter]);
  const std::string number = kind == std::string::npos ? "" : word.substr(letter + 1);
  if (number.empty() || number.size() > kMaxDigits || letter > kMaxDigits ||
      number.find_first_not_of("0123456789") != std::string::npos) {
    throw std::runtime_error(
        where + ": '" + word.substr(0, 20) +
        "' is not an action. Write F, B, I or W and a micro-batch, with an optional chunk in "
        "front, as in F0 or 2B1, in a UTF-8 file.");
  }
  return {static_cast<int>(kind % 4), letter == 0 ? rank : std::stoi(word.substr(0, letter)),
          std::stoi(number)};
}

class Coverage {
 public:
  void add(const Action& action, int rank, const std::string& where) {
    if (rank_of_chunk_.try_emplace(action.chunk, rank).first->second != rank) {
      throw std::runtime_error(where + ": chunk " + std::to_string(action.chunk) +
                               " is already on an earlier line.");
    }
    const bool is_whole = action.kind == TRAINRUN_BACKWARD;
    for (const int kind : kPasses) {
      const bool covers = is_whole ? kind != TRAINRUN_FORWARD : kind == action.kind;
      if (covers && !seen_.insert({action.chunk, action.micro_batch, kind}).second) {
        throw std::runtime_error(where + ": " + to_string(action) + " repeats an earlier action.");
      }
    }
  }

  void expect_all(int micro_batches, const std::string& path) const {
    for (int chunk = 0; chunk <= rank_of_chunk_.rbegin()->first; ++chunk) {
      for (int micro_batch = 0; micro_batch < micro_batches; ++micro_batch) {
        for (const int kind : kPasses) {
          if (seen_.contains({chunk, micro_batch, kind})) continue;
          throw std::runtime_error(
              path + ": " + to_string({kind, chunk, micro_batch}) +
              " is missing. Each chunk needs F, and B or both I and W, for every micro-batch.");
        }
      }
    }
  }

 private:
  static constexpr int kPasses[] = {TRAINRUN_FORWARD, TRAINRUN_INPUT_BACKWARD, TRAINRUN_WEIGHT_BACKWARD};
  std::map<int, int> rank_of_chunk_;
  std::set<std::tuple<int, int, int>> seen_;
};

}  // namespace

Timetable read_timetable(const std::string& path, int ranks) {
  std::error_code error;
  const std::uintmax_t bytes = std::filesystem::file_size(path, error);
  if (error) throw std::runtime_error(path + ": cannot read the schedule: " + error.message() + ".");
  if (bytes > kMaxBytes) throw std::runtime_error(path + ": a schedule may have at most 16 MiB.");

  Timetable timetable;
  Coverage coverage;
  std::string text(bytes, ' ');
  std::ifstream(path).read(text.data(), static_cast<std::streamsize>(bytes));
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  std::istringstream file(text);
  int number = 0;
  for (std::string line; std::getline(file, line);) {
    const std::string where = path + ":" + std::to_string(++number);
    if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
    line = line.substr(0, line.find('#'));
    std::ranges::replace_if(
        line, [](char c) { return c == ',' || c == ';' || c == '"'; }, ' ');
    std::istringstream words(line);
    std::vector<Action> actions;
    const auto rank = static_cast<int>(timetable.size());
    for (std::string word; words >> word;)
      coverage.add(actions.emplace_back(parse_action(word, rank, where)), rank, where);
    if (!actions.empty()) timetable.push_back(std::move(actions));
  }
  if (std::ssize(timetable) != ranks) {
    throw std::runtime_error(path + ": there are " + std::to_string(timetable.size()) +
                             " lines of actions for " + std::to_string(ranks) +
                             " ranks. Give each rank one line.");
  }
  coverage.expect_all(count_micro_batches(timetable), path);
  return timetable;
}

}  // namespace pipeline
