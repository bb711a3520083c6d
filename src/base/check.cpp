#include "base/check.hpp"

#include <cstdlib>
#include <print>

namespace ulnet::base {

void fail_assertion(const char* expectation, std::source_location location) {
  std::println(stderr, "ulnet: {}:{}: expected that {}", location.file_name(), location.line(),
               expectation);
  std::abort();
}

}  // namespace ulnet::base
