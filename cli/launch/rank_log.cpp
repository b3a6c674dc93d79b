#include "cli/launch/rank_log.h"

#include <algorithm>

namespace trainrun {
namespace {

constexpr std::size_t kLongestLine = 4 << 20;
constexpr std::size_t kTailBytes = 4096;
constexpr std::size_t kLinesToQuote = 10;
constexpr std::string_view kSignsOfLostPeer[] = {"Connection closed by peer", "Connection reset by peer",
                                                 "ncclRemoteError", "remote process exited",
                                                 "DistNetworkError"};

// A carriage return ends a line too, since a progress bar writes nothing else.
std::vector<std::string_view> split_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
    if (end > 0 || text[0] == '\n') lines.push_back(text.substr(0, end));
    text.remove_prefix(
        std::min(text.size(), end + (end > 0 && text.substr(end).starts_with("\r\n") ? 2 : 1)));
  }
  return lines;
}

}  // namespace

RankLog::RankLog(const std::string& name, const std::filesystem::path& path, Colours colours)
    : tag_('[' + name + "] "), path_(path), file_(OutputFile::appending(path, 0600)), colours_(colours) {
  // A resumed run may have a log that is open to others. Some file systems have no modes to change.
  using std::filesystem::perms;
  std::error_code unsupported;
  std::filesystem::permissions(path, perms::owner_read | perms::owner_write, unsupported);
}

void RankLog::add(bool is_error, std::string_view bytes) {
  std::string& text = unfinished_[is_error];
  text += bytes;
  if (const std::size_t end = bytes.find_last_of("\r\n"); end != std::string_view::npos) {
    emit(is_error, text.size() - bytes.size() + end + 1);
  } else if (text.size() > kLongestLine) {
    emit(is_error, text.size());
  }
}

void RankLog::flush() {
  for (const bool is_error : {false, true}) {
    if (!unfinished_[is_error].empty()) add(is_error, "\n");
  }
}

void RankLog::emit(bool is_error, std::size_t size) {
  const std::string_view text = std::string_view(unfinished_[is_error]).substr(0, size);
  file_.write(text);
  std::string tagged;
  for (const std::string_view line : split_lines(text)) tagged.append(tag_).append(line) += '\n';
  console::relay_lines(is_error ? console::Stream::kError : console::Stream::kOutput, tagged, colours_);
  tail_ += text;
  tail_.erase(0, tail_.size() - std::min(tail_.size(), kTailBytes));
  unfinished_[is_error].erase(0, size);
}

void RankLog::remark(std::string_view line) { file_.write(console::printable(line) + '\n'); }

std::string RankLog::last_lines() const {
  const std::vector<std::string_view> lines = split_lines(tail_);
  std::string quoted;
  for (std::size_t i = lines.size() - std::min(lines.size(), kLinesToQuote); i < lines.size(); ++i) {
    quoted.append("\n    ").append(lines[i]);
  }
  return quoted;
}

bool RankLog::tells_of_lost_peer() const {
  return std::ranges::any_of(kSignsOfLostPeer,
                             [&](auto sign) { return tail_.find(sign) != std::string::npos; });
}

}  // namespace trainrun
