#include "core/data/token_dataset.h"

#include <algorithm>

namespace trainrun {

TokenDataset::TokenDataset(std::shared_ptr<const TokenFile> file, std::vector<Range> stretches,
                           std::int64_t length)
    : file_(std::move(file)), stretches_(std::move(stretches)), length_(length) {
  first_sequences_.reserve(stretches_.size());
  for (const Range& stretch : stretches_) {
    first_sequences_.push_back(size_);
    size_ += std::max<std::int64_t>(ceil_div(stretch.size() - 1, length_), 1);
  }
}

Range TokenDataset::tokens_of(std::int64_t index) const {
  const auto stretch = std::ranges::upper_bound(first_sequences_, index) - first_sequences_.begin() - 1;
  const std::int64_t begin = stretches_[stretch].begin + (index - first_sequences_[stretch]) * length_;
  return {begin, std::min(begin + length_ + 1, stretches_[stretch].end)};
}

void TokenDataset::read_input(std::int64_t index, const std::optional<Augmentation>& /*augmentation*/,
                              void* target) const {
  auto* const ids = static_cast<std::int32_t*>(target);
  const Range tokens = tokens_of(index);
  // Attention is causal, so no target depends on the padding, and every vocabulary has id 0.
  std::fill_n(ids, length_, 0);
  file_->read({tokens.begin, std::min(tokens.end, tokens.begin + length_)}, ids);
}

void TokenDataset::read_label(std::int64_t index, void* target) const {
  auto* const labels = static_cast<std::int32_t*>(target);
  std::fill_n(labels, length_, kIgnoredLabel);
  const Range tokens = tokens_of(index);
  const std::int64_t first = tokens.begin + 1;
  for (std::int64_t number = file_->record_with(first), done = first; done < tokens.end; ++number) {
    const TokenRecord& record = file_->records()[number];
    const Range scored{std::max(done, record.first_scored), std::min(record.end, tokens.end)};
    if (scored.size() > 0) file_->read(scored, labels + (scored.begin - first));
    done = record.end;
  }
}

std::uint64_t TokenDataset::fingerprint() const {
  return sampled_hash(bytes_of(stretches_.data(), stretches_.size()), file_->fingerprint() + length_);
}

std::string TokenDataset::place(std::int64_t index) const {
  const std::int64_t token = tokens_of(index).begin;
  const std::int64_t record = file_->record_with(token);
  return token == file_->tokens_of(record).begin ? file_->record_place(record) : file_->token_place(token);
}

}  // namespace trainrun
