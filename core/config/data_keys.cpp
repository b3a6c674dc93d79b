// The keys of `data`, with a variant for each reader.
#include <fmt/core.h>

#include "core/config/key.h"

namespace trainrun::keys {
namespace {

constexpr Text kTrainingDataHelp = "The data to train on.";
constexpr Text kEvaluationDataHelp = "The data to evaluate on, in the same form as train.";

// `form` is what `train` and `eval` hold.
Key data_format(Text name, Text help, const Key& form, std::vector<Key> keys,
                const Config::Names& formats = {}) {
  keys.insert(keys.begin(), {form, form});
  keys[0].name = "train";
  keys[0].help = fmt::format("{} {}", kTrainingDataHelp, form.help);
  keys[1].name = "eval";
  keys[1].help = kEvaluationDataHelp;
  return variant(name, help, std::move(keys), formats);
}

Key data_files() {
  return path("", "It is a file, a pattern such as \"*.csv\", or a list of them.").or_list();
}

Key array_files() {
  Key by_field = named_array();
  by_field.keys.push_back(
      path(Key::kAnyName, "The file of the field with this name.").or_form(named_array()));
  return map("", "It names a file of inputs and a file of labels, or one file that holds both.",
             {path("inputs", "The file of the model's inputs, or a file for each.").or_form(by_field),
              path("labels", "The file of the labels, or a file for each target.").or_form(by_field)})
      .short_for("inputs");
}

Key normalize() {
  return map("normalize", "Turns each input x into (x - mean) / std.",
             {number("mean", kAnyNumber, "One number, or one for each channel.").or_list().by_default("0"),
              number("std", kPositive, "One number, or one for each channel.").or_list().by_default("1")});
}

Key augment() {
  return map(
      "augment", "Changes the training images at random.",
      {integer("crop", kNonNegative, "By how many pixels an image may be shifted.").by_default("0"),
       flag("flip", "Whether half of the images are mirrored from left to right.").by_default("false")});
}

Key tokenizer() {
  return path("tokenizer",
              "bytes, a tokenizer.json, a folder with one, or a hub name. The default is the model's.")
      .or_word("bytes");
}

Key encoding() {
  return path("encoding", "An earlier run's columns.json or classes.json, or learn to number the data anew.")
      .or_word("learn");
}

Key sequence_length(double shortest = 1) {
  return integer("sequence_length", {shortest, 1 << 24}, "The most tokens in a sample.");
}

Key too_long(Text last_choice) {
  return choice("too_long", {"error", "truncate", last_choice}, "What happens to a record that is too long.")
      .by_default("error");
}

Key table_format() {
  return data_format(
      "table", "A table of numbers and categories.", data_files(),
      {text("label", "The column to predict."),
       text("positive", "The label, or the labels, of the positive class.").or_list(),
       text("categorical", "The columns that hold categories.").or_list(),
       text("numeric", "The columns that hold numbers. Without either list, all but the label do.").or_list(),
       text("columns", "The names of all columns, for files without a header.").or_list(),
       integer("hash_buckets", kSize, "Hashes each categorical column, or the named ones, to this many rows.")
           .or_form(map("", "", {integer(Key::kAnyName, kSize, "The rows to which this column is hashed.")})),
       flag("log1p", "Takes the logarithm of all numeric columns, or of the listed ones.")
           .by_default("false")
           .or_form(text("", "").or_list()),
       text("crosses", "Combinations of categorical columns, as in [[job, education]].")
           .or_list()
           .or_form(text("", "").or_list()),
       integer("cross_buckets", kSize, "The rows to which each cross is hashed.").by_default("10000"),
       text("missing", "The cells that count as empty, such as NA.").or_list(),
       choice("decimal", {"point", "comma"}, "What stands before the decimals of a number.")
           .by_default("point"),
       flag("formatted_numbers",
            "Whether numbers may have thousands marks, a currency sign or a percent sign."),
       integer("max_bad_rows", {0, 1e6}, "How many bad rows may be left out.").by_default("0"),
       integer("shuffle_mib", kSize, "The size in MiB above which a table is shuffled by blocks.")
           .by_default("1024"),
       encoding()},
      {"csv"});
}

Key chat_format() {
  return data_format(
      "chat", "Conversations, of which the answers are trained.", data_files(),
      {tokenizer(), sequence_length(2), too_long("skip"),
       map("fields", "Other names for the fields of a record.",
           {text("messages", "The field with the list of messages."),
            text("system", "The field with the system message."),
            text("user", "The field with the question."), text("assistant", "The field with the answer."),
            text("prompt", "The field with a preference's prompt."),
            text("chosen", "The field with the better answer."),
            text("rejected", "The field with the worse answer.")}),
       text("system", "The system message of each record that has none."),
       path("template",
            "A .jinja file, a model's folder, Jinja itself, chatml or plain. The default is the tokenizer's.")
           .or_word("chatml")
           .or_word("plain"),
       text("date", "The day that the template shows, such as 2025-01-31.")});
}

Key records_format() {
  return data_format("jsonl", "A text, or a prompt and its completion, on each line of JSON.", data_files(),
                     {tokenizer(), sequence_length(),
                      map("fields", "Other names for the fields of a record.",
                          {text("text", "The field with a text that is trained whole."),
                           text("prompt", "The field with the part that is not trained."),
                           text("completion", "The field with the part that is trained.")}),
                      flag("pack", "It has no effect in a new run, since records always lie end to end.")
                          .by_default("false"),
                      too_long("split")});
}

}  // namespace

Key named_array() {
  return map(
      "", "",
      {path("file", "An .npz or safetensors file."), text("array", "The name of an array in that file.")});
}

Key data() {
  return map("data", "What the model is trained and evaluated on.",
             {choice("format", {}, "How the files are read."),
              number("eval_fraction", kFraction,
                     "The share of train to hold out for evaluation, in place of eval.")
                  .by_default("0"),
              choice("eval_split", {"random", "tail"}, "Which samples are held out."),
              integer("eval_seed", kNonNegative, "The seed of a random split. The default is train.seed."),
              flag("shuffle", "Whether each epoch takes the samples in a new order.").by_default("true"),
              integer("revision", {1, 2}, "The rules by which files become samples. trainrun fills this in.")
                  .by_default("2")})
      .with_variants(
          "format", {data_format("arrays", "Arrays whose first dimension counts the samples.", array_files(),
                                 {normalize(), augment(), tokenizer()}, {"idx", "npy"}),
                     data_format("images", "JPEG and PNG files.",
                                 path("", "It is a folder with a subfolder for each class."),
                                 {integer("size", {1, 16384}, "The pixels of a side, or [height, width].")
                                      .or_list()
                                      .by_default("224"),
                                  integer("channels", {1, 3}, "3 for colour, or 1 for grey.").by_default("3"),
                                  normalize(), augment(), encoding()}),
                     data_format("text", "Running text, which is cut into sequences.", data_files(),
                                 {tokenizer(), sequence_length()}),
                     records_format(), table_format(), chat_format(),
                     data_format("labelled_text",
                                 "Texts and their classes, for a model that classifies text.", data_files(),
                                 {text("text", "The column or field with the text to classify."),
                                  text("label", "The column or field with the class."), tokenizer(),
                                  sequence_length(), encoding()},
                                 {"csv", "jsonl"})});
}

}  // namespace trainrun::keys
