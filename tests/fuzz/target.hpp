// The fuzz target interface. libFuzzer runs one target at a time (main.cpp). The tests replay each
// target's seeds and its regression inputs in findings/NAME (replay_test.cpp).
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>
#include <span>
#include <sstream>
#include <string>
#include <string_view>
#include <ulnet/error.hpp>
#include <vector>

namespace ulnet::fuzz {

using Bytes = std::vector<std::byte>;
using Seeds = std::vector<std::string>;

struct Target {
  std::string_view name;
  /// Checks invariants with gtest macros. Returns true if `input` was accepted as valid.
  bool (*run)(std::string_view input);
  /// Returns valid inputs for the initial corpus.
  Seeds (*make_seeds)();
};

std::vector<Target> get_parser_targets();
std::vector<Target> get_file_system_targets();
std::vector<Target> get_driver_targets();
std::vector<Target> get_service_targets();

inline std::vector<Target> get_all_targets() {
  std::vector<Target> targets = get_parser_targets();
  targets.append_range(get_file_system_targets());
  targets.append_range(get_driver_targets());
  targets.append_range(get_service_targets());
  return targets;
}

/// Returns a copy with no spare capacity, so that ASan detects a read past the end.
inline Bytes to_bytes(std::string_view text) {
  const auto bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

inline std::string to_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Reads values from a fuzz input. Past the end, integers are zero and chunks are empty.
class Input {
 public:
  explicit Input(std::string_view bytes) : remaining_(bytes) {}

  std::string_view read_bytes(std::size_t size) {
    const std::string_view front = remaining_.substr(0, size);
    remaining_.remove_prefix(front.size());
    return front;
  }
  std::uint8_t read_byte() {
    return remaining_.empty() ? 0 : static_cast<std::uint8_t>(read_bytes(1).front());
  }
  std::size_t read_u16() {
    const std::size_t low = read_byte();
    return low | (std::size_t{read_byte()} << 8U);
  }
  std::string_view read_chunk() { return read_bytes(read_u16()); }
  [[nodiscard]] std::string_view get_remaining() const { return remaining_; }

 private:
  std::string_view remaining_;
};

/// Encodes `bytes` for Input::read_chunk().
inline std::string encode_chunk(std::string_view bytes) {
  return std::string{static_cast<char>(bytes.size()), static_cast<char>(bytes.size() >> 8U)}.append(
      bytes);
}

/// Expects no control characters in `text`, so that quoted input cannot inject terminal escapes or
/// log lines.
inline void expect_one_line(std::string_view text) {
  const auto is_control = [](unsigned char character) {
    return character < ' ' || character == 0x7f;
  };
  EXPECT_TRUE(std::ranges::none_of(text, is_control)) << testing::PrintToString(text);
}

inline std::string read_file(const std::filesystem::path& file) {
  std::ostringstream stream;
  stream << std::ifstream(file).rdbuf();
  return stream.str();
}

inline Seeds read_seed_files(const std::string& directory, std::string_view extension) {
  std::set<std::filesystem::path> paths;
  for (const auto& file : std::filesystem::directory_iterator(ULNET_TEST_DATA "/" + directory)) {
    if (file.path().extension() == extension) paths.insert(file);
  }
  Seeds seeds;
  for (const auto& path : paths) seeds.push_back(read_file(path));
  return seeds;
}

template <class T>
bool check_result(const Result<T>& result) {
  if (!result) expect_one_line(result.error().message);
  return result.has_value();
}

}  // namespace ulnet::fuzz
