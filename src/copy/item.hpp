// One entry of the source, and the messages about it.
#pragma once

#include <string>
#include <string_view>
#include <ulnet/fs/file_system.hpp>

#include "copy/copy.hpp"

namespace ulnet::copy {

/// Holds names and not paths, so that memory is linear in the depth of a tree.
struct Item {
  /// For Request.
  [[nodiscard]] std::string get_destination_path() const;

  fs::FileSystem* file_system = nullptr;
  fs::Location location;
  /// The S_IFMT bits of the mode.
  std::uint32_t type = 0;
  /// Null for an operand.
  const Item* parent = nullptr;
  /// For an operand, Source::text.
  std::string source_name{};
  /// Empty for an operand that is copied onto the destination itself.
  std::string destination_name{};
};

/// Formats messages as cp does.
class Reporter {
 public:
  explicit Reporter(const Environment& environment) : environment_(environment) {}

  [[nodiscard]] std::string quote_source(const Item& item) const;
  [[nodiscard]] std::string quote_destination(const Item& item) const;

  Task<> report_error(std::string line);
  /// Prints `ACTION 'SOURCE'SUFFIX: ERROR`.
  Task<> report_source_error(const Item& item, std::string_view action, const Error& error,
                             std::string_view suffix = {});
  /// Executes `request`, and reports a failure as `ACTION 'DESTINATION': ERROR`.
  Task<Response> execute(const Item& item, Request request);
  Task<> report_destination_error(const Item& item, const Response& response);
  /// Prints `'SOURCE' -> 'DESTINATION'` for Options::is_verbose.
  Task<> report_copy(const Item& item);

 private:
  const Environment& environment_;
};

}  // namespace ulnet::copy
