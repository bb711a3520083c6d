// The text of one listing of `ls`: the long format, columns, or one name on each line.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cli/files/attribute_text.hpp"
#include "cli/files/lister.hpp"

namespace ulnet::cli {

struct LsStyle {
  enum class Format : std::uint8_t { automatic, lines, columns, details };

  Format format = Format::automatic;
  bool inode_numbers = false;
  bool allocated_sizes = false;
  bool human_readable = false;
  bool numeric_ids = false;
  bool full_time = false;
};

/// Small, because a directory is sorted in memory.
struct LsRow {
  struct Details {
    fs::Attributes attributes;
    std::string link_target;
  };

  std::string name;
  fs::Fid fid;
  std::uint32_t type = 0;
  /// Compared before `name`.
  std::int64_t sort_key = 0;
  /// Null if the style needs none, or if they could not be fetched.
  std::unique_ptr<Details> details{};
};

class LsTable {
 public:
  /// The format of `style` must not be `automatic`.
  LsTable(Lister& lister, const LsStyle& style) : lister_(lister), style_(style) {}

  /// Writes the line `total SIZE`.
  void write_total(std::span<const LsRow> rows);
  /// The fields are also wide enough for `other_rows`.
  void write_rows(std::span<const LsRow> rows, std::span<const LsRow> other_rows = {});
  /// Returns `name`, quoted if standard output is a terminal.
  [[nodiscard]] std::string format_name(std::string_view name) const;

 private:
  struct Widths {
    std::size_t inode_number = 0;
    std::size_t allocated_size = 0;
    std::size_t link_count = 0;
    std::size_t user = 0;
    std::size_t group = 0;
    std::size_t size = 0;
    std::size_t major = 0;
    std::size_t minor = 0;
    bool has_acl = false;
    /// If so, the other names are indented by one column.
    bool has_quoted_name = false;
  };

  void measure(const LsRow& row);
  void measure_details(const fs::Attributes& attributes);
  [[nodiscard]] std::string format_allocated_size(std::uint64_t block_count) const;
  [[nodiscard]] std::string format_size(std::uint64_t bytes) const;
  const std::string& get_user_name(std::uint32_t uid);
  const std::string& get_group_name(std::uint32_t gid);
  /// Returns the whole text of `row`.
  const std::string& format_row(const LsRow& row);
  void append_details(const fs::Attributes& attributes);
  void append_unknown_details(std::uint32_t type);
  void append_field(std::string_view text, std::size_t width);
  void append_owner(const std::string& name, std::uint32_t id, std::size_t width);
  void append_time(fs::Timestamp time);
  void write_columns(std::span<const LsRow> rows);

  Lister& lister_;
  LsStyle style_;
  OwnerNames owners_;
  std::string no_name_;
  Widths widths_;
  std::string line_;
  /// The last time that was formatted, which the next row often shares.
  fs::Timestamp formatted_time_;
  std::string time_text_;
};

}  // namespace ulnet::cli
