#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace trainrun {

enum class DataKind : std::uint8_t { npy, idx, table, json, text, images };

// Absolute paths. Those of images are folders.
struct DataFiles {
  DataKind kind = DataKind::text;
  std::vector<std::filesystem::path> train, eval;
  // The names of other data in the folder that was given.
  std::vector<std::string> others;

  // For evaluation files that turn out not to fit the training files.
  void pass_over_eval();
};

// For a file, the one beside it with a matching name becomes `eval`, as test.csv does for train.csv. Arrays
// get their roles only later, by their shapes: `train` has those that were given, and `eval` those beside
// them.
DataFiles find_data_files(const std::filesystem::path& data);

// Whether one of `words` stands in `name` between punctuation or digits, or as in TrainSet, in any
// letter case.
bool has_word(std::string_view name, std::initializer_list<std::string_view> words);
bool is_named_for_evaluation(std::string_view name);

}  // namespace trainrun
