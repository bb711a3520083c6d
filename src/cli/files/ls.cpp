// ulnet fs ls.
#include <algorithm>
#include <tuple>
#include <utility>

#include "cli/files/ls_table.hpp"

namespace ulnet::cli {
namespace {

struct LsOptions : ListingOptions {
  enum class Hidden : std::uint8_t { none, almost_all, all };
  enum class Order : std::uint8_t { name, time, size, none };

  LsStyle style;
  Hidden hidden = Hidden::none;
  Order order = Order::name;
  bool reverse = false;
  bool recursive = false;
  bool directories_as_files = false;
};

/// `ls` exits with 2 if an operand cannot be accessed, and with 1 for an error below one.
ExitStatus get_ls_status(const tree::Entry& entry) {
  return entry.depth == 0 ? ExitStatus::usage : ExitStatus::failure;
}

LsStyle resolve_style(LsStyle style, const Lister& lister) {
  if (style.format == LsStyle::Format::automatic) {
    style.format = lister.terminal_width ? LsStyle::Format::columns : LsStyle::Format::lines;
  }
  return style;
}

class LsCommand {
 public:
  LsCommand(Lister& lister, const LsOptions& options)
      : lister_(lister),
        options_(options),
        style_(resolve_style(options.style, lister)),
        table_(lister, style_) {}

  void run() {
    const std::vector<RemotePath> directories = list_operands();
    tree::Options walk_options = make_walk_options(options_.recursive ? UINT32_MAX : 1);
    walk_options.dot_entries = options_.hidden == LsOptions::Hidden::all;
    walk_options.skip_hidden = options_.hidden == LsOptions::Hidden::none;
    walk_options.directory_order = [this](const tree::Entry& left, const tree::Entry& right) {
      return precedes(get_sort_key(left), left.name, get_sort_key(right), right.name);
    };
    lister_.walk(directories, Lister::Links::follow_operands, std::move(walk_options),
                 std::bind_front(&LsCommand::handle_event, this));
  }

 private:
  [[nodiscard]] bool is_detailed() const { return style_.format == LsStyle::Format::details; }
  [[nodiscard]] bool shows_attributes() const { return is_detailed() || style_.allocated_sizes; }

  [[nodiscard]] tree::Options make_walk_options(std::uint32_t max_depth) const {
    tree::Options walk_options{.max_depth = max_depth};
    if (shows_attributes() || options_.order == LsOptions::Order::time ||
        options_.order == LsOptions::Order::size) {
      walk_options.attributes = fs::AttributeMask::all;
    }
    if (is_detailed()) walk_options.visit = std::bind_front(&LsCommand::fetch_details, this);
    return walk_options;
  }

  Task<> fetch_details(tree::Entry& entry, const fs::Context& context) const {
    co_await lister_.fetch_link_target(entry, context);
    // The `+` after the mode also stands for a default ACL.
    bool& has_acl = entry.attributes.has_acl;
    if (entry.event == tree::Event::leaf && entry.is_directory() && !has_acl && !lister_.is_json) {
      const Result<fs::Acl> acl = co_await lister_.get_file_system().get_acl(
          context, entry.fid, fs::AclType::directory_default);
      has_acl = acl && !acl->empty();
    }
  }

  /// The newest or the largest has the lowest key.
  [[nodiscard]] std::int64_t get_sort_key(const tree::Entry& entry) const {
    if (options_.order == LsOptions::Order::time) {
      return ~entry.attributes.modification_time.time_since_epoch().count();
    }
    if (options_.order != LsOptions::Order::size) return 0;
    return static_cast<std::int64_t>(~entry.attributes.size_bytes);
  }

  [[nodiscard]] bool precedes(std::int64_t left_key, const std::string& left_name,
                              std::int64_t right_key, const std::string& right_name) const {
    if (options_.order == LsOptions::Order::none) return false;
    const auto order = std::tie(left_key, left_name) <=> std::tie(right_key, right_name);
    return options_.reverse ? std::is_gt(order) : std::is_lt(order);
  }

  void sort_rows(std::vector<LsRow>& rows) const {
    if (options_.order == LsOptions::Order::none) return;
    std::ranges::sort(rows, [this](const LsRow& left, const LsRow& right) {
      return precedes(left.sort_key, left.name, right.sort_key, right.name);
    });
  }

  [[nodiscard]] LsRow make_row(tree::Entry& entry) const {
    LsRow row{std::move(entry.name), entry.fid, entry.type, get_sort_key(entry)};
    if (shows_attributes() && !entry.error) {
      row.details =
          std::make_unique<LsRow::Details>(entry.attributes, Lister::take_link_target(entry));
    }
    return row;
  }

  bool is_listed_as_directory(const tree::Entry& entry, const RemotePath& operand) {
    if (options_.directories_as_files) return false;
    if (!S_ISLNK(entry.type) || is_detailed()) return entry.is_directory();
    const fs::Context& context = lister_.session.get_context();
    const auto target =
        lister_.get_file_system().stat(context, operand.path, fs::AttributeMask::basic).wait();
    return target && target->is_directory();
  }

  /// Lists the operands that are files, and returns the others in order.
  std::vector<RemotePath> list_operands() {
    std::vector<LsRow> directory_rows;
    std::map<std::string, const RemotePath*> operands;
    auto next_operand = options_.session.paths.begin();
    const auto add_operand = [&](tree::Entry& entry, const std::string& path) {
      const RemotePath& operand = *next_operand++;
      if (entry.error) {
        return lister_.report_error("cannot access", path, *entry.error, get_ls_status(entry));
      }
      operands.emplace(path, &operand);
      (is_listed_as_directory(entry, operand) ? directory_rows : rows_).push_back(make_row(entry));
    };
    lister_.walk(options_.session.paths, Lister::Links::never_follow, make_walk_options(0),
                 add_operand);
    has_output_ = !rows_.empty();
    write_rows(directory_rows);

    sort_rows(directory_rows);
    std::vector<RemotePath> directories;
    directories.reserve(directory_rows.size());
    for (const LsRow& row : directory_rows) directories.push_back(*operands.at(row.name));
    return directories;
  }

  void handle_event(tree::Entry& entry, const std::string& path) {
    if (entry.event == tree::Event::leaf) return add_entry(entry, path);
    if (entry.event == tree::Event::leave && entry.error) {
      // A directory that could not be opened has no header.
      if (rows_.empty()) is_in_listing_ = false;
      write_listing();
      lister_.report_error("cannot open directory", path, *entry.error, get_ls_status(entry));
    }
    write_listing();
    if (entry.event == tree::Event::enter) {
      directory_ = path;
      is_in_listing_ = needs_header_ = true;
    }
  }

  void add_entry(tree::Entry& entry, const std::string& path) {
    if (entry.error) {
      lister_.report_error("cannot access", path, *entry.error, get_ls_status(entry));
    }
    if (entry.depth == 0) return;
    if (rows_.size() >= get_entry_limit(lister_.caller)) {
      const auto error =
          fs::fail_with_errno(ENOMEM, "too many entries to sort inside `ulnet serve`; use -U1");
      return lister_.report_error("cannot list", path, error.error(), get_ls_status(entry));
    }
    rows_.push_back(make_row(entry));
    const bool is_aligned =
        style_.format != LsStyle::Format::lines || style_.inode_numbers || style_.allocated_sizes;
    if (options_.order == LsOptions::Order::none && (lister_.is_json || !is_aligned)) {
      write_header();
      write_rows();
    }
  }

  void write_listing() {
    if (!std::exchange(is_in_listing_, false)) return;
    write_header();
    write_rows();
  }

  void write_header() {
    if (!std::exchange(needs_header_, false) || lister_.is_json) return;
    if (std::exchange(has_output_, true)) lister_.write("\n");
    if (options_.recursive || options_.session.paths.size() > 1) {
      lister_.write(table_.format_name(directory_) + ":\n");
    }
    if (shows_attributes()) table_.write_total(rows_);
  }

  void write_rows(std::span<const LsRow> other_rows = {}) {
    sort_rows(rows_);
    if (lister_.is_json) {
      for (const LsRow& row : rows_) write_record(row);
    } else {
      table_.write_rows(rows_, other_rows);
    }
    rows_.clear();
  }

  void write_record(const LsRow& row) {
    const bool needs_slash = !directory_.empty() && !directory_.ends_with('/');
    lister_.write_record(directory_ + (needs_slash ? "/" : "") + row.name, [&](JsonWriter& record) {
      record.add("name", row.name);
      add_identity(record, row.type, row.fid);
      if (row.details) add_attributes(record, row.details->attributes, row.details->link_target);
    });
    lister_.flush_if_full();
  }

  Lister& lister_;
  const LsOptions& options_;
  LsStyle style_;
  LsTable table_;
  /// The directory of `rows_`. Empty for the operands.
  std::string directory_;
  std::vector<LsRow> rows_;
  bool is_in_listing_ = false;
  bool needs_header_ = false;
  bool has_output_ = false;
};

void add_ls_style_flags(Flags flags, LsStyle& style) {
  using enum LsStyle::Format;
  flags.add_ordered_flag("-l", "Use the long format", [&style] { style.format = details; });
  flags.add_ordered_flag("-n,--numeric-uid-gid", "Like -l, with user and group IDs", [&style] {
    style.format = details;
    style.numeric_ids = true;
  });
  flags.add_ordered_flag("--full-time", "Like -l, with seconds and the time zone", [&style] {
    style.format = details;
    style.full_time = true;
  });
  flags.add_ordered_flag("-1", "List one name on each line", [&style] {
    if (style.format != details) style.format = lines;
  });
  flags.add_ordered_flag("-C", "List in columns, which is the default on a terminal",
                         [&style] { style.format = columns; });
  flags.add_flag("-h,--human-readable", "Print sizes with a unit suffix, such as 1.5G",
                 style.human_readable);
  flags.add_flag("-i,--inode", "Print inode numbers", style.inode_numbers);
  flags.add_flag("-s,--size", "Print allocated sizes, in KiB", style.allocated_sizes);
}

}  // namespace

void declare_ls(Flags flags, Caller& caller) {
  const auto options = std::make_shared<LsOptions>();
  const auto add_choice = [&](const std::string& name, const std::string& help, auto& destination,
                              auto value) {
    flags.add_ordered_flag(name, help, [&destination, value] { destination = value; });
  };
  add_choice("-a,--all", "Also list the names that start with a dot", options->hidden,
             LsOptions::Hidden::all);
  add_choice("-A,--almost-all", "Like -a, without . and ..", options->hidden,
             LsOptions::Hidden::almost_all);
  flags.add_flag("-d,--directory", "List directories themselves, and not their entries",
                 options->directories_as_files);
  flags.add_flag("-R,--recursive", "List subdirectories too", options->recursive);
  add_ls_style_flags(flags, options->style);
  add_choice("-t", "Sort by modification time, newest first", options->order,
             LsOptions::Order::time);
  add_choice("-S", "Sort by size, largest first", options->order, LsOptions::Order::size);
  add_choice("-U", "Do not sort", options->order, LsOptions::Order::none);
  flags.add_flag("-r,--reverse", "Reverse the sort order", options->reverse);
  add_listing_action(flags, caller, options,
                     [options](Lister& lister) { LsCommand(lister, *options).run(); });
}

}  // namespace ulnet::cli
