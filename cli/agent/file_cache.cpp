#include "cli/agent/file_cache.h"

#include <set>

#include "core/base/hash.h"

namespace trainrun {

namespace fs = std::filesystem;

FileCache::FileCache(Prepare request)
    : request_(std::move(request)),
      objects_(fs::path(request_.cache_dir) / "objects"),
      scratch_(fs::path(request_.cache_dir) / ("incoming." + random_token())) {}

FileCache::~FileCache() {
  std::error_code ignored;
  fs::remove_all(scratch_, ignored);
}

Prepared FileCache::survey() const {
  Prepared answer;
  std::set<std::string> missing;
  std::uint64_t bytes = 0;
  for (const auto* files : {&request_.inputs, &request_.workdir_files}) {
    for (const ShippedFile& file : *files) {
      std::error_code absent;
      if (fs::file_size(object_path(file), absent) != file.size && missing.insert(file.object()).second) {
        bytes += file.size;
      }
    }
  }
  answer.missing_objects.assign(missing.begin(), missing.end());
  if (const std::uint64_t room = fs::space(request_.cache_dir).available; bytes > room) {
    answer.problems.push_back(
        {fmt::format("the job's files need {} MiB in {}, which has {} MiB free. Make room, "
                     "or set the node's 'cache_dir'.",
                     (bytes >> 20) + 1, request_.cache_dir, room >> 20)});
  }
  return answer;
}

void FileCache::receive(const FilePart& part) {
  if (!incoming_) {
    fs::create_directories(scratch_);
    incoming_.emplace(scratch_ / "object");
    received_ = {};
  }
  if (!part.bytes.empty()) {
    incoming_->write(part.bytes);
    received_.hash = hash_bytes(part.bytes, received_.hash);
    received_.size += part.bytes.size();
    return;
  }
  incoming_.reset();
  if (received_.object() != part.name) throw Error("a file changed while it was being shipped. Try again.");
  // A sound object is never replaced, since another agent may be linking to it.
  std::error_code error;
  fs::create_hard_link(scratch_ / "object", object_path(received_), error);
  if (fs::file_size(object_path(received_), error) != received_.size)
    fs::rename(scratch_ / "object", object_path(received_));
  fs::remove(scratch_ / "object");
}

void FileCache::install() const {
  if (!request_.inputs.empty() && !fs::exists(request_.inputs_folder)) {
    const fs::path draft = scratch_ / "inputs";
    for (const ShippedFile& file : request_.inputs) {
      fs::create_directories((draft / file.name).parent_path());
      fs::create_hard_link(object_path(file), draft / file.name);
    }
    fs::create_directories(fs::path(request_.inputs_folder).parent_path());
    std::error_code error;
    fs::rename(draft, request_.inputs_folder, error);
    // Another job may have been quicker.
    if (!fs::exists(request_.inputs_folder)) {
      throw Error("cannot make {}: {}.", request_.inputs_folder, error.message());
    }
  }
  // These are copies, since a command may write to them.
  for (const ShippedFile& file : request_.workdir_files) {
    const fs::path target = fs::absolute(file.name);
    if (!fs::is_regular_file(target) || hash_file(target) != file.hash) {
      const fs::path draft = target.string() + '.' + random_token();
      fs::create_directories(target.parent_path());
      fs::copy_file(object_path(file), draft);
      fs::rename(draft, target);
    }
    if (file.executable) fs::permissions(target, fs::perms::owner_exec, fs::perm_options::add);
  }
  fs::remove_all(scratch_);
}

}  // namespace trainrun
