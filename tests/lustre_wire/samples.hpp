// What a real MDT sent; see tests/data/README.md.
#pragma once

#include <fstream>
#include <sstream>
#include <string>
#include <ulnet/fs/error.hpp>

#include "lustre/wire/byte_stream.hpp"
#include "support/results.hpp"

namespace ulnet::lustre {

using test::has_error;
using test::require_value;

inline Bytes to_bytes(std::string_view text) {
  Bytes bytes;
  append_text(bytes, text);
  return bytes;
}

inline Bytes read_sample(const std::string& name) {
  std::ostringstream stream;
  stream << std::ifstream(ULNET_TEST_DATA "/lustre/" + name).rdbuf();
  EXPECT_FALSE(stream.view().empty()) << name;
  return to_bytes(stream.view());
}

/// Returns `bytes` with `value` at `offset`.
template <class T>
Bytes overwrite(Bytes bytes, std::size_t offset, T value) {
  pack(&bytes.at(offset), value);
  return bytes;
}

inline testing::AssertionResult is_unsupported(const Result<void>& result, std::string_view name) {
  if (!result && fs::get_errno(result.error()) != EOPNOTSUPP) {
    return testing::AssertionFailure() << "the errno is not EOPNOTSUPP: " << result.error();
  }
  return has_error(result, Errc::file_system, name);
}

}  // namespace ulnet::lustre
