// Plugins that were compiled against released/ must keep working, so that folder never changes.
#include <cxxabi.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "tests/support/jobs.h"

namespace released {
#define trainrun_plugin released_plugin
#include "tests/abi/released/trainrun/plugin.h"
#include "tests/abi/released/trainrun/plugin_graph.h"
#include "tests/abi/released/trainrun/plugin_serving.h"
#undef trainrun_plugin
#undef TRAINRUN_ABI_VERSION
#undef TRAINRUN_PLUGIN_H
#undef TRAINRUN_PLUGIN_GRAPH_H
#undef TRAINRUN_PLUGIN_SERVING_H
}  // namespace released

// The compiler refuses a changed name of an extension, since its macro is then defined in two ways.
#include "trainrun/plugin_graph.h"
#include "trainrun/plugin_serving.h"

namespace trainrun::testing {
namespace {

template <typename T>
std::string type_name() {
  char* spelled = abi::__cxa_demangle(typeid(T).name(), nullptr, nullptr, nullptr);
  std::string name = spelled;
  std::free(spelled);
  constexpr std::string_view kScope = "released::";
  for (std::size_t at = 0; (at = name.find(kScope)) != std::string::npos;) name.erase(at, kScope.size());
  return name;
}

TEST(Abi, KeepsEveryReleasedOffsetTypeAndConstant) {
#define GROWING(Struct) EXPECT_GE(sizeof(::Struct), sizeof(released::Struct));
#define FIXED(Struct) EXPECT_EQ(sizeof(::Struct), sizeof(released::Struct));
#define FIELD(Struct, field)                                               \
  EXPECT_EQ(offsetof(::Struct, field), offsetof(released::Struct, field)); \
  EXPECT_EQ(type_name<decltype(::Struct::field)>(), type_name<decltype(released::Struct::field)>());
#define CONSTANT(name) EXPECT_EQ(int{::name}, int{released::name});
#include "tests/abi/released/members.inc"
}

TEST(Abi, APluginBuiltAgainstTheReleasedHeaderTrains) {
  TinyJob job(TinyModel::mlp);
  EXPECT_TRUE(matches(job.run({on_nodes({2, 1}), "strategy=released_sum"}), job.run()));
}

}  // namespace
}  // namespace trainrun::testing
