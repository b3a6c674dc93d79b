#include "core/io/json_members.h"

#include <algorithm>
#include <cctype>

#include "core/base/error.h"
#include "core/io/json.h"

namespace trainrun {
namespace {

class JsonScanner {
 public:
  JsonScanner(std::string_view text, std::string_view where, const MemberVisitor& visit)
      : text_(text), where_(where), visit_(visit) {}

  void scan() {
    expect('{');
    skip_members(1);
    skip_space();
    if (position_ < text_.size()) fail("nothing after the object");
  }

 private:
  [[noreturn]] void fail(std::string_view expected) const {
    throw InputError("{}: malformed JSON at column {}: expected {}.", where_, position_ + 1, expected);
  }

  // Zero at the end of the text. Nothing accepts it.
  unsigned char next() const { return position_ < text_.size() ? text_[position_] : 0; }

  bool take(char wanted) {
    if (next() != static_cast<unsigned char>(wanted)) return false;
    ++position_;
    return true;
  }

  void skip_space() {
    while (take(' ') || take('\t') || take('\r') || take('\n')) {
    }
  }

  bool take_token(char wanted) {
    skip_space();
    return take(wanted);
  }

  void expect(char wanted) {
    if (!take_token(wanted)) fail(fmt::format("'{}'", wanted));
  }

  std::string_view since(std::size_t start) const { return text_.substr(start, position_ - start); }

  void skip_members(int depth) {
    if (take_token('}')) return;
    do {
      if (!take_token('"')) fail("a name in double quotation marks");
      const std::size_t start = position_ - 1;
      skip_rest_of_string();
      const std::string_view name = since(start);
      expect(':');
      const std::string_view value = skip_value(depth);
      if (depth == 1) visit_(name, value);
    } while (take_token(','));
    if (!take('}')) fail("',' or '}'");
  }

  void skip_items(int depth) {
    if (take_token(']')) return;
    do {
      skip_value(depth);
    } while (take_token(','));
    if (!take(']')) fail("',' or ']'");
  }

  std::string_view skip_value(int depth) {
    skip_space();
    const std::size_t start = position_;
    if ((next() == '{' || next() == '[') && depth == kMaxJsonNesting) {
      throw InputError("{}: the JSON is nested more than {} levels deep, which is the limit.", where_,
                       kMaxJsonNesting);
    }
    if (take('{')) {
      skip_members(depth + 1);
    } else if (take('[')) {
      skip_items(depth + 1);
    } else if (take('"')) {
      skip_rest_of_string();
    } else if (std::isdigit(next()) != 0 || !take_word()) {
      skip_number();
    }
    return since(start);
  }

  bool take_word() {
    for (const std::string_view word : {"true", "false", "null", "NaN", "Infinity", "-Infinity"}) {
      if (!text_.substr(position_).starts_with(word)) continue;
      position_ += word.size();
      return true;
    }
    return false;
  }

  void skip_digits(std::string_view expected) {
    if (std::isdigit(next()) == 0) fail(expected);
    while (std::isdigit(next()) != 0) ++position_;
  }

  void skip_number() {
    take('-');
    if (!take('0')) skip_digits("a value");
    if (take('.')) skip_digits("a digit");
    if (!take('e') && !take('E')) return;
    if (!take('+')) take('-');
    skip_digits("a digit");
  }

  void skip_rest_of_string() {
    while (!take('"')) {
      if (next() < ' ') fail("the end of the string, in which a control character must be escaped");
      if (take('\\')) {
        skip_rest_of_escape();
      } else {
        ++position_;
      }
    }
  }

  void skip_rest_of_escape() {
    if (!take('u')) {
      if (!std::ranges::any_of(std::string_view("\"\\/bfnrt"), [&](char letter) { return take(letter); }))
        fail("an escape such as \\n or \\\\");
      return;
    }
    for (int digit = 0; digit < 4; ++digit, ++position_) {
      if (std::isxdigit(next()) == 0) fail("four hexadecimal digits after \\u");
    }
  }

  std::string_view text_;
  std::string_view where_;
  const MemberVisitor& visit_;
  std::size_t position_ = 0;
};

}  // namespace

void for_each_json_member(std::string_view text, std::string_view where, const MemberVisitor& visit) {
  JsonScanner(text, where, visit).scan();
}

}  // namespace trainrun
