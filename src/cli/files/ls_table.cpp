#include "cli/files/ls_table.hpp"

#include <sys/sysmacros.h>

#include <algorithm>
#include <numeric>

#include "cli/files/quoting.hpp"

namespace ulnet::cli {
namespace {

constexpr std::size_t default_line_width = 80;
constexpr std::size_t column_gap = 2;
constexpr std::size_t tab_width = 8;
constexpr std::size_t short_time_width = 12;
constexpr std::size_t full_time_width = 35;

void widen(std::size_t& width, std::string_view text) { width = std::max(width, text.size()); }

/// Returns the widths of as many columns as fit, when cells run down the columns. All but the last
/// include the gap.
std::vector<std::size_t> fit_columns(std::span<const std::size_t> cell_widths,
                                     std::size_t line_width) {
  constexpr std::size_t min_column_width = 1 + column_gap;
  const std::size_t max_count = count_units(line_width, min_column_width);
  for (std::size_t count = std::min(max_count, cell_widths.size()); count > 1; --count) {
    const std::size_t row_count = count_units(cell_widths.size(), count);
    std::vector widths(count, min_column_width);
    for (std::size_t index = 0; index < cell_widths.size(); ++index) {
      const std::size_t column = index / row_count;
      const std::size_t gap = column + 1 < count ? column_gap : 0;
      widths[column] = std::max(widths[column], cell_widths[index] + gap);
    }
    if (std::reduce(widths.begin(), widths.end()) < line_width) return widths;
  }
  return {0};
}

/// Returns the tabs and spaces that lead from the position `start` to `end`.
std::string format_indentation(std::size_t start, std::size_t end) {
  std::string text;
  while (start < end) {
    const bool is_tab = end / tab_width > (start + 1) / tab_width;
    text += is_tab ? '\t' : ' ';
    start += is_tab ? tab_width - (start % tab_width) : 1;
  }
  return text;
}

}  // namespace

void LsTable::write_total(std::span<const LsRow> rows) {
  std::uint64_t block_count = 0;
  for (const LsRow& row : rows) {
    if (row.details) block_count += row.details->attributes.block_count;
  }
  lister_.write_formatted("total {}\n", format_allocated_size(block_count));
}

void LsTable::write_rows(std::span<const LsRow> rows, std::span<const LsRow> other_rows) {
  widths_ = {};
  for (const LsRow& row : rows) measure(row);
  for (const LsRow& row : other_rows) measure(row);
  if (style_.format == LsStyle::Format::columns) return write_columns(rows);
  for (const LsRow& row : rows) {
    lister_.write(format_row(row));
    lister_.write("\n");
    lister_.flush_if_full();
  }
}

std::string LsTable::format_name(std::string_view name) const {
  return lister_.terminal_width ? quote_if_needed(name) : std::string(name);
}

void LsTable::measure(const LsRow& row) {
  if (lister_.terminal_width && style_.format != LsStyle::Format::lines) {
    widths_.has_quoted_name |= format_name(row.name) != row.name;
  }
  if (style_.inode_numbers) widen(widths_.inode_number, std::to_string(get_inode_number(row.fid)));
  if (!row.details) return;
  const fs::Attributes& attributes = row.details->attributes;
  if (style_.allocated_sizes) {
    widen(widths_.allocated_size, format_allocated_size(attributes.block_count));
  }
  if (style_.format == LsStyle::Format::details) measure_details(attributes);
}

void LsTable::measure_details(const fs::Attributes& attributes) {
  const auto widen_owner = [](std::size_t& width, const std::string& name, std::uint32_t id) {
    width = std::max(width, name.empty() ? std::to_string(id).size() : get_display_width(name));
  };
  widths_.has_acl |= attributes.has_acl;
  widen(widths_.link_count, std::to_string(attributes.link_count));
  widen_owner(widths_.user, get_user_name(attributes.uid), attributes.uid);
  widen_owner(widths_.group, get_group_name(attributes.gid), attributes.gid);
  if (is_device(attributes.mode)) {
    widen(widths_.major, std::to_string(major(attributes.device)));
    widen(widths_.minor, std::to_string(minor(attributes.device)));
    widths_.size = std::max(widths_.size, widths_.major + widths_.minor + 2);
  } else {
    widen(widths_.size, format_size(attributes.size_bytes));
  }
}

std::string LsTable::format_allocated_size(std::uint64_t block_count) const {
  return style_.human_readable ? format_human_size(block_count * S_BLKSIZE)
                               : std::to_string(count_units(block_count, 1024 / S_BLKSIZE));
}

std::string LsTable::format_size(std::uint64_t bytes) const {
  return style_.human_readable ? format_human_size(bytes) : std::to_string(bytes);
}

const std::string& LsTable::get_user_name(std::uint32_t uid) {
  return style_.numeric_ids ? no_name_ : owners_.get_user(uid);
}

const std::string& LsTable::get_group_name(std::uint32_t gid) {
  return style_.numeric_ids ? no_name_ : owners_.get_group(gid);
}

const std::string& LsTable::format_row(const LsRow& row) {
  const bool is_detailed = style_.format == LsStyle::Format::details;
  line_.clear();
  if (style_.inode_numbers) {
    append_field(std::to_string(get_inode_number(row.fid)), widths_.inode_number);
  }
  if (style_.allocated_sizes) {
    append_field(row.details ? format_allocated_size(row.details->attributes.block_count) : "?",
                 widths_.allocated_size);
  }
  if (is_detailed && row.details) append_details(row.details->attributes);
  if (is_detailed && !row.details) append_unknown_details(row.type);
  const std::string name = format_name(row.name);
  if (widths_.has_quoted_name && name == row.name) line_ += ' ';
  line_ += name;
  if (is_detailed && row.details && S_ISLNK(row.type)) {
    line_ += " -> " + format_name(row.details->link_target);
  }
  return line_;
}

void LsTable::append_details(const fs::Attributes& attributes) {
  line_ += format_mode(attributes.mode);
  if (widths_.has_acl) line_ += attributes.has_acl ? '+' : ' ';
  line_ += ' ';
  append_field(std::to_string(attributes.link_count), widths_.link_count);
  append_owner(get_user_name(attributes.uid), attributes.uid, widths_.user);
  append_owner(get_group_name(attributes.gid), attributes.gid, widths_.group);
  append_field(is_device(attributes.mode) ? std::format("{}, {:{}}", major(attributes.device),
                                                        minor(attributes.device), widths_.minor)
                                          : format_size(attributes.size_bytes),
               widths_.size);
  append_time(attributes.modification_time);
}

void LsTable::append_unknown_details(std::uint32_t type) {
  line_ += get_file_type(type).letter;
  line_ += widths_.has_acl ? "?????????  " : "????????? ";
  append_field("?", widths_.link_count);
  append_owner("?", 0, widths_.user);
  append_owner("?", 0, widths_.group);
  append_field("?", widths_.size);
  append_field("?", style_.full_time ? full_time_width : short_time_width);
}

void LsTable::append_field(std::string_view text, std::size_t width) {
  line_.append(width - std::min(width, text.size()), ' ').append(text) += ' ';
}

void LsTable::append_owner(const std::string& name, std::uint32_t id, std::size_t width) {
  if (name.empty()) return append_field(std::to_string(id), width);
  line_.append(name).append(width - std::min(width, get_display_width(name)) + 1, ' ');
}

void LsTable::append_time(fs::Timestamp time) {
  if (time != formatted_time_ || time_text_.empty()) {
    const auto now = std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
    const bool is_recent = time <= now && time > now - std::chrono::months(6);
    const char* const short_format = is_recent ? "%b %e %H:%M" : "%b %e  %Y";
    formatted_time_ = time;
    time_text_ = style_.full_time ? format_full_time(lister_.caller, time)
                                  : format_local_time(lister_.caller, time, short_format);
  }
  append_field(time_text_, 0);
}

void LsTable::write_columns(std::span<const LsRow> rows) {
  std::vector<std::size_t> cell_widths;
  cell_widths.reserve(rows.size());
  for (const LsRow& row : rows) cell_widths.push_back(get_display_width(format_row(row)));
  const std::size_t line_width = lister_.terminal_width.value_or(0);
  const std::vector<std::size_t> column_widths =
      fit_columns(cell_widths, line_width > 0 ? line_width : default_line_width);
  const std::size_t row_count = count_units(rows.size(), column_widths.size());
  for (std::size_t first = 0; first < row_count; ++first) {
    std::size_t position = 0;
    for (std::size_t index = first; index < rows.size(); index += row_count) {
      lister_.write(format_row(rows[index]));
      const std::size_t end = position + column_widths[index / row_count];
      const bool is_last = index + row_count >= rows.size();
      lister_.write(is_last ? "\n" : format_indentation(position + cell_widths[index], end));
      position = end;
    }
    lister_.flush_if_full();
  }
}

}  // namespace ulnet::cli
