// Assertions on Result values.
#pragma once

#include <gmock/gmock.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <ulnet/error.hpp>
#include <utility>

namespace ulnet::test {

/// Returns the value of `result`, or throws its error text, which fails the test.
template <class T>
T require_value(Result<T> result) {
  if (!result) throw std::runtime_error(to_string(result.error()));
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

inline Nid parse_nid(std::string_view text) { return require_value(Nid::parse(text)); }

/// `EXPECT_TRUE(has_error(result, Errc::timed_out, "no response"))`
template <class T>
testing::AssertionResult has_error(const Result<T>& result, Errc code,
                                   std::string_view expected_text = {}) {
  if (result) {
    return testing::AssertionFailure() << "expected an error, but the result is a success";
  }
  if (result.error().code == code &&
      to_string(result.error()).find(expected_text) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "unexpected error with code " << static_cast<int>(result.error().code) << ": "
         << result.error();
}

}  // namespace ulnet::test
