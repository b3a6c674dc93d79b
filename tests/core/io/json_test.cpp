#include "core/io/json.h"

#include <nlohmann/json.hpp>
#include <random>

#include "core/io/json_members.h"
#include "tests/core/io/file_fixture.h"

namespace trainrun::testing {
namespace {

using nlohmann::json;

TEST(Json, CountsValuesButNotWhatStringsHold) {
  EXPECT_EQ(parse_json(R"([1, ",,[{\",", {"a": 2}])", "here", 5).size(), 3);
  EXPECT_THAT([] { parse_json("[1, 2, [3, 4]]", "here", 5); },
              refuses("here: the JSON has more than 5 values"));
}

TEST(JsonMembers, AgreeWithTheLibraryOnDamagedObjects) {
  const std::string whole =
      R"( {"a": [1, -0.5e+1, {"b": null}, []], "c\n": "\u00e9\\\"", "d": {}, "e": true} )";
  const std::string_view spare = "{}[]\",:\\ -+.01eEu\t";
  std::mt19937 random(1);
  int accepted = 0;
  for (int trial = 0; trial < 4000; ++trial) {
    std::string text = whole;
    text.replace(random() % text.size(), random() % 3, random() % 2, spare[random() % spare.size()]);
    json members = json::object();
    try {
      for_each_json_member(text, "here", [&](std::string_view name, std::string_view value) {
        members[json::parse(name).get<std::string>()] = json::parse(value);
      });
    } catch (const InputError&) {
      ASSERT_FALSE(json::accept(text)) << text;
      continue;
    }
    ASSERT_EQ(members, json::parse(text)) << text;
    ++accepted;
  }
  EXPECT_GT(accepted, 500);
  EXPECT_LT(accepted, 3500);
}

TEST(JsonMembers, TakeOnlyPythonsSpellingsOfNumbersThatAreNotFinite) {
  const auto scanning = [](const std::string& value) {
    return [=] { for_each_json_member("{\"a\": " + value + "}", "here", [](auto, auto) {}); };
  };
  EXPECT_NO_THROW(scanning("[NaN, Infinity, -Infinity]")());
  for (const char* value : {"nan", "-NaN", "inf", "NaNs"})
    EXPECT_THAT(scanning(value), refuses("malformed JSON at column"));
}

}  // namespace
}  // namespace trainrun::testing
