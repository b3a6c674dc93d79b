#include "cli/agent/file_cache.h"

#include <set>

#include "core/base/hash.h"

namespace trainrun {

namespace fs = std::filesystem;

FileCache::FileCache(Prepare request)
    : request_(std::move(request)),
      objects_(fs::path(request_.cache_dir) / "objects"),
      scratch_(fs::path(request_.cache_dir) / ("incoming." + random_token())) {
  for (const char* folder : {"objects", "inputs", "work", "copies"})
    make_private_folder(fs::path(request_.cache_dir) / folder);
}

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
    make_private_folder(scratch_);
    incoming_.emplace(scratch_ / "object", 0600);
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

void FileCache::install_inputs() const {
  if (request_.inputs.empty() || fs::exists(request_.inputs_folder)) return;
  make_private_folder(scratch_);
  const fs::path draft = scratch_ / "inputs";
  for (const ShippedFile& file : request_.inputs) {
    fs::create_directories((draft / file.name).parent_path());
    fs::create_hard_link(object_path(file), draft / file.name);
  }
  std::error_code error;
  fs::rename(draft, request_.inputs_folder, error);
  // Another job may have been quicker.
  if (!fs::exists(request_.inputs_folder))
    throw Error("cannot make {}: {}.", request_.inputs_folder, error.message());
}

// It is a copy and not a link, since a command may write to it.
void FileCache::install_copy(const ShippedFile& file, std::vector<std::string>& warnings) const {
  const fs::path target = fs::absolute(file.name);
  std::optional<ShippedFile> old;
  if (fs::is_regular_file(target))
    old = ShippedFile{.hash = hash_file(target), .size = fs::file_size(target)};
  if (old && old->hash == file.hash) {
    // On a shared disk this may be the source itself, so it loses only rights that the source lacks.
    const fs::perms has = fs::status(target).permissions();
    const auto excess = static_cast<fs::perms>(~file.shared_bits & 077);
    const fs::perms wanted = (has & ~excess) | (file.executable ? fs::perms::owner_exec : fs::perms::none);
    if (wanted != has) fs::permissions(target, wanted);
    return;
  }

  fs::create_directories(target.parent_path());
  const fs::path draft = target.string() + '.' + random_token();
  {
    // The host's groups are not the launcher's, so a file that is not for everyone is for its owner alone.
    const OutputFile copy(
        draft, static_cast<int>((file.executable ? 0700 : 0600) | (file.is_private ? 0 : file.shared_bits)));
    const InputFile object(object_path(file));
    for (std::uint64_t offset = 0; offset < object.size(); offset += kFileBlockBytes)
      copy.write(read_block(object, offset));
  }
  // A content that was never shipped here may exist nowhere else. Its hash is in the name, so that agents
  // which share the folder make one backup between them.
  if (old && !fs::exists(object_path(*old))) {
    const fs::path backup = fmt::format("{}.{:08x}.orig", target.string(), old->hash >> 32);
    std::error_code made_by_another;
    fs::create_hard_link(target, backup, made_by_another);
    if (!fs::exists(backup)) throw Error("cannot keep a copy of {}, which 'ship' replaces.", target.string());
    warnings.push_back(fmt::format("'ship' has replaced {}, which is kept as {}.", target.string(),
                                   backup.filename().string()));
  }
  fs::rename(draft, target);
}

std::vector<std::string> FileCache::install() const {
  install_inputs();
  std::vector<std::string> warnings;
  for (const ShippedFile& file : request_.workdir_files) install_copy(file, warnings);
  fs::remove_all(scratch_);
  return warnings;
}

}  // namespace trainrun
