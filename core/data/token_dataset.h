#pragma once

#include <memory>
#include <vector>

#include "core/data/dataset.h"
#include "core/data/token_file.h"

namespace trainrun {

// Sequences of one length, cut from stretches of a token file. A stretch takes as many sequences as it needs
// for each token but its first to be a label once. The last is padded, with labels that are ignored.
class TokenDataset : public Dataset {
 public:
  TokenDataset(std::shared_ptr<const TokenFile> file, std::vector<Range> stretches, std::int64_t length);

  std::int64_t size() const override { return size_; }
  TensorSpec input_spec() const override { return {DType::i32, {length_}}; }
  TensorSpec label_spec() const override { return input_spec(); }
  void read_input(std::int64_t index, const std::optional<Augmentation>& augmentation,
                  void* target) const override;
  void read_label(std::int64_t index, void* target) const override;
  void check_classes(std::int64_t classes) const override { file_->expect_ids_below(classes); }
  std::uint64_t fingerprint() const override;
  std::string source() const override { return file_->source(); }

  // Where the sequence starts.
  std::string place(std::int64_t index) const;

 private:
  // The inputs, and the token after them if the stretch has one.
  Range tokens_of(std::int64_t index) const;

  std::shared_ptr<const TokenFile> file_;
  std::vector<Range> stretches_;
  std::vector<std::int64_t> first_sequences_;  // of each stretch
  std::int64_t length_;
  std::int64_t size_ = 0;
};

}  // namespace trainrun
