// The libFuzzer program, which `./dev fuzz` builds and runs.
//
//   fuzzer                                  lists the targets
//   ULNET_FUZZ=tcp fuzzer DIR [-FLAG]...    writes the seeds to DIR and grows a corpus there
//   ULNET_FUZZ=tcp fuzzer FILE              replays one input

#include <cstdlib>
#include <format>
#include <print>

#include "fuzz/target.hpp"

namespace ulnet::fuzz {
namespace {

Target select_target() {
  const char* const name = std::getenv("ULNET_FUZZ");  // NOLINT(concurrency-mt-unsafe)
  for (const Target& candidate : get_all_targets()) {
    if (name == nullptr) std::println("{}", candidate.name);
    if (name != nullptr && candidate.name == name) return candidate;
  }
  if (name != nullptr) std::println(stderr, "unknown fuzz target {:?}", name);
  std::exit(name == nullptr ? 0 : 2);  // NOLINT(concurrency-mt-unsafe)
}

const Target& get_selected_target() {
  static const Target target = select_target();
  return target;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter)

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const Target& target = get_selected_target();
  if (*argc > 1 && std::filesystem::is_directory((*argv)[1])) {
    for (std::size_t index = 0; const std::string& seed : target.make_seeds()) {
      std::ofstream(std::format("{}/seed-{}", (*argv)[1], index++)) << seed;
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  get_selected_target().run({data, size});
  if (testing::Test::HasFailure()) {
    std::fflush(stdout);
    std::abort();
  }
  return 0;
}

// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)

}  // namespace ulnet::fuzz
