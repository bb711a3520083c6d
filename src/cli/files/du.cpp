// ulnet fs du.
#include <boost/unordered/unordered_flat_set.hpp>
#include <limits>
#include <map>

#include "cli/files/attribute_text.hpp"
#include "cli/files/lister.hpp"
#include "cli/program/values.hpp"

namespace ulnet::cli {
namespace {

struct DuOptions : ListingOptions {
  bool all = false;
  bool apparent_size = false;
  bool inodes = false;
  bool total = false;
  bool null_terminated = false;
  /// Not set for `--human-readable`.
  std::optional<std::uint64_t> unit_bytes = 1024;
  std::uint32_t max_depth = std::numeric_limits<std::uint32_t>::max();
};

class DuCommand {
 public:
  DuCommand(Lister& lister, const DuOptions& options) : lister_(lister), options_(options) {}

  void run() {
    const std::span paths = options_.session.paths;
    if (paths.size() > 1) {
      lister_.walk(paths, Lister::Links::never_follow, {.max_depth = 0},
                   [this](const tree::Entry& entry, const std::string&) {
                     if (!entry.error) get_inodes().operands.insert(entry.fid);
                   });
    }
    const auto mask = options_.inodes ? fs::AttributeMask::basic : fs::AttributeMask::all;
    lister_.walk(paths, Lister::Links::never_follow, {.attributes = mask},
                 std::bind_front(&DuCommand::count_entry, this));
    if (options_.total) write_amount(totals_.front(), "total");
  }

 private:
  using FidSet = boost::unordered_flat_set<fs::Fid>;
  /// Only a hard link or an operand can be found twice, so only those are remembered.
  struct Inodes {
    FidSet operands;
    FidSet counted;
  };

  Inodes& get_inodes() { return inodes_[&lister_.get_file_system()]; }

  bool is_duplicate(const tree::Entry& entry, const std::string& path) {
    Inodes& inodes = get_inodes();
    const bool is_hard_link = !entry.is_directory() && entry.attributes.link_count > 1;
    if (!is_hard_link && !inodes.operands.contains(entry.fid)) return false;
    if (inodes.counted.contains(entry.fid)) return true;
    if (inodes.counted.size() < get_entry_limit(lister_.caller)) {
      inodes.counted.insert(entry.fid);
    } else {
      lister_.report_error(
          "may count again", path,
          fs::fail_with_errno(ENOMEM, "too many hard links to remember inside `ulnet serve`")
              .error());
    }
    return false;
  }

  [[nodiscard]] std::uint64_t get_amount(const fs::Attributes& attributes) const {
    if (options_.inodes) return 1;
    return options_.apparent_size ? attributes.size_bytes : attributes.block_count * S_BLKSIZE;
  }

  void count_entry(const tree::Entry& entry, const std::string& path) {
    if (skipped_depth_) {
      if (entry.depth == *skipped_depth_) skipped_depth_.reset();
      return;
    }
    if (entry.event == tree::Event::leave) {
      if (entry.error) lister_.report_error("cannot read directory", path, *entry.error);
    } else if (entry.error) {
      return lister_.report_error("cannot access", path, *entry.error);
    } else if (is_duplicate(entry, path)) {
      if (entry.event == tree::Event::enter) skipped_depth_ = entry.depth;
      return;
    } else {
      totals_.push_back(get_amount(entry.attributes));
    }
    if (entry.event != tree::Event::enter) finish_entry(entry, path);
  }

  void finish_entry(const tree::Entry& entry, const std::string& path) {
    const std::uint64_t amount = totals_.back();
    totals_.pop_back();
    totals_.back() += std::min(amount, std::numeric_limits<std::uint64_t>::max() - totals_.back());
    const bool is_listed = options_.all || entry.is_directory() || entry.depth == 0;
    if (is_listed && entry.depth <= options_.max_depth) write_amount(amount, path);
  }

  void write_amount(std::uint64_t amount, std::string_view path) {
    if (lister_.is_json) {
      return lister_.write_record(path, [&](JsonWriter& record) {
        record.add(options_.inodes ? "inodes" : "bytes", amount);
      });
    }
    if (options_.unit_bytes) {
      lister_.write_formatted("{}\t",
                              options_.inodes ? amount : count_units(amount, *options_.unit_bytes));
    } else {
      lister_.write(format_human_size(amount) + "\t");
    }
    lister_.write_name(path);
    lister_.write(std::string(1, options_.null_terminated ? '\0' : '\n'));
  }

  Lister& lister_;
  const DuOptions& options_;
  std::map<const fs::FileSystem*, Inodes> inodes_;
  /// The grand total, and then the total of each directory that has been entered and not left.
  std::vector<std::uint64_t> totals_{0};
  /// Set within a directory that has already been counted.
  std::optional<std::uint32_t> skipped_depth_;
};

}  // namespace

void declare_du(Flags flags, Caller& caller) {
  const auto options = std::make_shared<DuOptions>();
  flags.add_flag("-a,--all", "List files too", options->all);
  flags.add_ordered_flag("-s,--summarize", "List only the operands",
                         [options] { options->max_depth = 0; });
  flags.add_option({.name = "-d,--max-depth",
                    .value_name = "N",
                    .help = "List at most N levels below an operand",
                    .is_ordered = true},
                   options->max_depth, make_integer_parser(0, options->max_depth));
  flags.add_flag("-c,--total", "Also print the grand total", options->total);
  flags.add_flag("--apparent-size", "Count file sizes instead of allocated blocks",
                 options->apparent_size);
  flags.add_flag("--inodes", "Count inodes instead of blocks", options->inodes);
  flags.add_ordered_flag("-h,--human-readable", "Print sizes with a unit suffix, such as 1.5G",
                         [options] { options->unit_bytes.reset(); });
  flags.add_ordered_flag("-b,--bytes", "Print apparent sizes, in bytes", [options] {
    options->apparent_size = true;
    options->unit_bytes = 1;
  });
  flags.add_ordered_flag("-k", "Print sizes in KiB, which is the default",
                         [options] { options->unit_bytes = 1024; });
  flags.add_ordered_flag("-m", "Print sizes in MiB",
                         [options] { options->unit_bytes = 1024 * 1024; });
  flags.add_flag("-0,--null", "End each line with NUL", options->null_terminated);
  add_listing_action(flags, caller, options,
                     [options](Lister& lister) { DuCommand(lister, *options).run(); });
}

}  // namespace ulnet::cli
