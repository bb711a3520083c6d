// Appends JSON to a string, for listings that are too long to build as a document.
#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <ulnet/fs/attributes.hpp>

namespace ulnet::cli {

/// An object or an array, which the destructor ends. Array elements have an empty `key`.
class JsonWriter {
 public:
  /// Starts an object.
  explicit JsonWriter(std::string& output) : JsonWriter(output, '{', '}') {}
  JsonWriter(const JsonWriter&) = delete;
  JsonWriter& operator=(const JsonWriter&) = delete;
  ~JsonWriter() { output_ += terminator_; }

  /// If `text` is not valid UTF-8, it has U+FFFD for each invalid byte, and the key `KEY_hex` has
  /// all of its bytes.
  void add(std::string_view key, std::string_view text);
  void add(std::string_view key, const fs::Fid& fid) { add(key, to_string(fid)); }
  void add(std::string_view key, fs::Timestamp time) { add(key, time.time_since_epoch().count()); }
  void add(std::string_view key, std::integral auto number) {
    if constexpr (std::same_as<decltype(number), bool>) {
      add_literal(key, number ? "true" : "false");
    } else {
      add_literal(key, std::to_string(number));
    }
  }
  void add_null(std::string_view key) { add_literal(key, "null"); }
  /// This writer must not be used while the result exists.
  JsonWriter add_object(std::string_view key = {});
  JsonWriter add_array(std::string_view key);

 private:
  JsonWriter(std::string& output, char opener, char terminator)
      : output_(output), terminator_(terminator) {
    output_ += opener;
  }
  void add_literal(std::string_view key, std::string_view literal);

  std::string& output_;
  char terminator_;
  bool is_empty_ = true;
};

}  // namespace ulnet::cli
