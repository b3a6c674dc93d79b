#pragma once

#include <functional>
#include <string_view>

namespace trainrun {

// Both are JSON as the file has it, so a name is in quotation marks.
using MemberVisitor = std::function<void(std::string_view name, std::string_view value)>;

// Checks that `text` is one JSON object and visits its members. No value is built, so those that nobody
// wants take no memory. It accepts what Python's json module writes: NaN, Infinity, -Infinity, numbers of any
// size and lone surrogates. A fault is an InputError that starts with `where`.
void for_each_json_member(std::string_view text, std::string_view where, const MemberVisitor& visit);

}  // namespace trainrun
