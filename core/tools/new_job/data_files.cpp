#include "core/tools/new_job/data_files.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <optional>

#include "core/base/error.h"
#include "core/io/file_pattern.h"
#include "core/io/text_reader.h"
#include "core/io/unicode.h"
#include "core/tools/new_job/table_layout.h"

namespace trainrun {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

// A test set is the last choice, since it often has no labels, or is meant to be kept for the end.
constexpr std::array<std::string_view, 8> kEvaluationWords{"val",  "valid", "validation", "dev",
                                                           "eval", "test",  "testing",    "t10k"};

std::string lower_ascii(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::string extension_of(const fs::path& file) {
  return lower_ascii((file.extension() == ".gz" ? file.stem() : file).extension().string());
}

bool is_any_of(const std::string& text, std::initializer_list<std::string_view> values) {
  return std::ranges::count(values, text) > 0;
}

std::optional<DataKind> kind_by_name(const fs::path& file) {
  const std::string extension = extension_of(file);
  if (is_any_of(extension, {".npy", ".npz", ".safetensors"})) return DataKind::npy;
  if (is_any_of(extension, {".csv", ".tsv"})) return DataKind::table;
  if (is_any_of(extension, {".jsonl", ".json", ".ndjson"})) return DataKind::json;
  if (is_any_of(extension, {".jpg", ".jpeg", ".jpe", ".jfif", ".png"})) return DataKind::images;
  if (has_word(file.filename().string(), {"ubyte"}) || extension.starts_with(".idx")) return DataKind::idx;
  return std::nullopt;
}

DataKind kind_of(const fs::path& file) {
  if (const std::optional<DataKind> kind = kind_by_name(file)) return *kind;
  std::string start;
  TextReader(file).append_to(start);
  const std::string_view text = without_leading_space(start);
  if (text.starts_with("{\"") || text.starts_with("[{")) return DataKind::json;
  return !text.empty() && find_table_layout(file).is_regular ? DataKind::table : DataKind::text;
}

// What comes with a data set, and is no part of it.
bool is_data_file(const fs::directory_entry& entry) {
  std::error_code broken_link;
  const std::string name = entry.path().filename();
  if (!entry.is_regular_file(broken_link) || has_word(name, {"readme", "license", "licence", "submission"}))
    return false;
  return kind_by_name(entry.path()) ||
         is_any_of(extension_of(entry.path()),
                   {".txt", ".text", ".md", ".data", ".dat", ".train", ".test", ".parquet"});
}

// Of the files or folders whose names say so, those with the likeliest word.
Paths named_for_evaluation(const Paths& paths) {
  for (const std::string_view word : kEvaluationWords) {
    Paths named;
    std::ranges::copy_if(paths, std::back_inserter(named),
                         [&](const fs::path& path) { return has_word(path.filename().string(), {word}); });
    if (!named.empty()) return named;
  }
  return {};
}

DataFiles split_by_names(DataKind kind, const Paths& paths) {
  DataFiles files{kind};
  const auto is_for_training = [](const fs::path& path) {
    return has_word(path.filename().string(), {"train", "training"});
  };
  const bool names_training = std::ranges::any_of(paths, is_for_training);
  Paths rest;
  for (const fs::path& path : paths) {
    const bool trains =
        names_training ? is_for_training(path) : !is_named_for_evaluation(path.filename().string());
    (trains ? files.train : rest).push_back(path);
  }
  if (files.train.empty()) return {kind, paths};
  files.eval = named_for_evaluation(rest);
  for (const fs::path& path : rest) {
    if (std::ranges::count(files.eval, path) == 0) files.others.push_back(path.filename());
  }
  return files;
}

Paths evaluation_file_beside(const fs::path& file) {
  const std::string name = file.filename();
  const std::size_t dot = std::min(name.find('.'), name.size());
  for (const std::string_view word : kEvaluationWords) {
    std::vector<std::string> names{fmt::format("{}_{}{}", name.substr(0, dot), word, name.substr(dot)),
                                   fmt::format("{}-{}{}", name.substr(0, dot), word, name.substr(dot))};
    for (const std::string_view own : {"training", "train"}) {
      if (has_word(name, {own}))
        names.push_back(std::string(name).replace(lower_ascii(name).find(own), own.size(), word));
    }
    if (file.extension() == ".data") names.push_back(fmt::format("{}.{}", file.stem().string(), word));
    for (const std::string& other : names) {
      if (std::error_code absent; fs::is_regular_file(file.parent_path() / other, absent))
        return {file.parent_path() / other};
    }
  }
  return {};
}

DataFiles files_for_one(const fs::path& file) {
  const DataKind kind = kind_of(file);
  if (kind == DataKind::images)
    throw InputError("{}: is one image. Name a folder that has a subfolder of images for each class.",
                     file.string());
  if (kind != DataKind::npy && kind != DataKind::idx) return {kind, {file}, evaluation_file_beside(file)};
  DataFiles files{kind, {file}};
  const auto holds_one_array = [&](const fs::path& path) {
    return kind_by_name(path) == kind && (kind == DataKind::idx || extension_of(path) == ".npy");
  };
  if (!holds_one_array(file)) return {kind, {file}, evaluation_file_beside(file)};
  for (const fs::directory_entry& entry : visible_entries(file.parent_path())) {
    if (entry.path() != file && is_data_file(entry) && holds_one_array(entry.path()))
      files.eval.push_back(entry.path());
  }
  return files;
}

bool is_folder_of_images(const fs::directory_entry& folder) {
  constexpr int kMostEntries = 1000;
  int entries = 0;
  std::error_code unreadable;
  for (fs::recursive_directory_iterator
           entry(folder.path(), fs::directory_options::follow_directory_symlink, unreadable),
       end;
       !unreadable && entry != end && ++entries < kMostEntries; entry.increment(unreadable)) {
    if (kind_by_name(entry->path()) == DataKind::images) return true;
  }
  return false;
}

DataFiles files_in_folder(const fs::path& folder) {
  Paths image_folders;
  Paths data_files;
  for (const fs::directory_entry& entry : visible_entries(folder)) {
    if (is_data_file(entry)) data_files.push_back(entry.path());
    if (is_folder_of_images(entry)) image_folders.push_back(entry.path());
  }
  DataFiles parts = split_by_names(DataKind::images, image_folders);
  if (parts.train.size() == 1 && has_word(parts.train[0].filename().string(), {"train", "training"})) {
    if (std::ranges::any_of(visible_entries(parts.train[0]), is_folder_of_images)) return parts;
    // A class may be called "train" too, but then the others are not called "test".
    if (!parts.eval.empty()) {
      throw InputError("{}: its images have no classes. Move them into a subfolder for each class.",
                       parts.train[0].string());
    }
  }
  if (image_folders.size() > 1) return {DataKind::images, {folder}};

  std::map<DataKind, Paths> by_kind;
  for (const fs::path& file : data_files) by_kind[kind_of(file)].push_back(file);
  if (by_kind.empty() || by_kind.begin()->first == DataKind::images) {
    throw InputError(
        "{}: holds no tables, JSON, text or arrays, and no subfolder of images for each of several classes. "
        "Name the data file itself.",
        folder.string());
  }
  // A small file of another kind is likely to describe the data, as a list of its categories does.
  const auto bytes_in = [](const auto& entry) {
    std::uintmax_t bytes = 0;
    for (const fs::path& file : entry.second)
      bytes += entry.first == DataKind::images ? 0 : fs::file_size(file);
    return bytes;
  };
  const auto& [kind, paths] = *std::ranges::max_element(by_kind, {}, bytes_in);
  DataFiles files =
      kind == DataKind::npy || kind == DataKind::idx ? DataFiles{kind, paths} : split_by_names(kind, paths);
  for (const fs::path& file : data_files) {
    if (std::ranges::count(paths, file) == 0) files.others.push_back(file.filename());
  }
  return files;
}

}  // namespace

void DataFiles::pass_over_eval() {
  for (const fs::path& file : eval) others.push_back(file.filename());
  eval.clear();
}

bool has_word(std::string_view name, std::initializer_list<std::string_view> words) {
  const std::string lower = lower_ascii(name);
  const auto is_between_words = [&](std::size_t at) {
    if (at == 0 || at == name.size()) return true;
    const unsigned char before = name[at - 1], after = name[at];
    return std::isalpha(before) == 0 || std::isalpha(after) == 0 ||
           (std::islower(before) != 0 && std::isupper(after) != 0);
  };
  return std::ranges::any_of(words, [&](std::string_view word) {
    for (std::size_t at = 0; (at = lower.find(word, at)) != std::string::npos; ++at) {
      if (is_between_words(at) && is_between_words(at + word.size())) return true;
    }
    return false;
  });
}

bool is_named_for_evaluation(std::string_view name) {
  return std::ranges::any_of(kEvaluationWords, [&](std::string_view word) { return has_word(name, {word}); });
}

DataFiles find_data_files(const fs::path& data) {
  std::error_code absent;
  const fs::file_status status = fs::status(data, absent);
  if (fs::is_directory(status)) return files_in_folder(fs::canonical(data));
  if (!fs::exists(status)) throw InputError("{}: there is no such file or folder.", data.string());
  if (!fs::is_regular_file(status))
    throw InputError("{}: is no regular file, so a job could not read it again. Save the data in one.",
                     data.string());
  return files_for_one(fs::canonical(fs::absolute(data).parent_path()) / data.filename());
}

}  // namespace trainrun
