#include <dlfcn.h>

#include <cstdlib>
#include <iostream>

#include "core/runtime/backends.h"
#include "tests/kernels/harness.h"
#include "tests/support/jobs.h"

namespace trainrun::testing {
namespace {

constexpr int kSkipped = 77;

// The file of AddressSanitizer's library, if this program has it.
const char* sanitizer_library() {
  Dl_info found{};
  void* symbol = dlsym(RTLD_DEFAULT, "__asan_init");
  return symbol != nullptr && dladdr(symbol, &found) != 0 ? found.dli_fname : nullptr;
}

}  // namespace

const std::string& tested_backend() {
  static const char* const asked = std::getenv("TRAINRUN_TEST_DEVICE");
  static const std::string name = asked != nullptr                 ? asked
                                  : sanitizer_library() != nullptr ? "emulated"
                                                                   : "cuda";
  return name;
}

}  // namespace trainrun::testing

int main(int count, char** arguments) {
  using namespace trainrun::testing;
  ::testing::InitGoogleTest(&count, arguments);
  const bool emulated = is_emulation();
  // The emulation has a folder of its own, since it ends any process that has no AddressSanitizer.
  setenv("TRAINRUN_BACKEND_PATH",
         (build_dir() / (emulated ? "tests/kernels/backends" : "tests/backends")).c_str(), 1);
  if (emulated) {
    // The emulation is instrumented, and the trainrun that loads it is not.
    setenv("LD_PRELOAD", sanitizer_library() != nullptr ? sanitizer_library() : "", 1);
    const char* options = std::getenv("ASAN_OPTIONS");
    setenv("ASAN_OPTIONS", (std::string(options != nullptr ? options : "") + ":detect_leaks=0").c_str(), 1);
  } else if (!GTEST_FLAG_GET(list_tests)) {
    try {
      trainrun::load_backend(tested_backend());
    } catch (const std::runtime_error& error) {
      std::cerr << "Nothing was tested, since " << error.what() << ".\n";
      return kSkipped;
    }
  }
  return RUN_ALL_TESTS();
}
