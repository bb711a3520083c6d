// ulnet fs stat.
#include <sys/sysmacros.h>

#include <algorithm>

#include "cli/files/attribute_text.hpp"
#include "cli/files/lister.hpp"
#include "cli/files/quoting.hpp"
#include "cli/files/stat_format.hpp"

namespace ulnet::cli {
namespace {

/// What a kernel client reports.
constexpr std::uint64_t usage_block_bytes = 4096;
constexpr std::uint64_t max_name_length = 255;
constexpr std::uint64_t lustre_super_magic = 0x0BD00BD0;
constexpr std::uint64_t file_io_bytes = std::uint64_t{4} << 20U;
constexpr std::uint64_t directory_io_bytes = std::uint64_t{1} << 20U;

constexpr std::string_view file_format_start =
    "  Size: %-10s\tBlocks: %-10b IO Block: %-6o %F\n"
    "Device: %Hd,%Ld\tInode: %-10i  Links: ";
constexpr std::string_view file_format_end =
    "\nAccess: (%04a/%10.10A)  Uid: (%5u/%8U)   Gid: (%5g/%8G)\n"
    "Access: %x\nModify: %y\nChange: %z\n Birth: %w\n";
constexpr std::string_view file_system_format =
    "  File: \"%n\"\n"
    "    ID: %-8i Namelen: %-7l Type: %T\n"
    "Block size: %-10s Fundamental block size: %S\n"
    "Blocks: Total: %-10b Free: %-10f Available: %a\n"
    "Inodes: Total: %-10c Free: %d\n";
constexpr std::string_view terse_file_format = "%n %s %b %f %u %g %D %i %h %t %T %X %Y %Z %W %o\n";
constexpr std::string_view terse_file_system_format = "%n %i %l %t %s %S %b %f %a %c %d\n";

struct StatOptions : ListingOptions {
  bool dereference = false;
  bool file_system = false;
  bool terse = false;
  std::optional<StatFormat> format;
};

StatNumber to_hexadecimal(std::uint64_t value) {
  return {value, StatNumber::Notation::hexadecimal};
}

StatNumber to_seconds(fs::Timestamp time) {
  return {static_cast<std::uint64_t>(time.time_since_epoch().count()),
          StatNumber::Notation::seconds};
}

std::uint64_t get_io_bytes(const fs::Attributes& attributes) {
  if (attributes.is_regular_file()) return file_io_bytes;
  return attributes.is_directory() ? directory_io_bytes : usage_block_bytes;
}

std::string describe_type(const fs::Attributes& attributes) {
  if (attributes.is_regular_file() && attributes.size_bytes == 0) return "regular empty file";
  return std::string(get_file_type(attributes.mode).description);
}

std::optional<StatNumber> get_file_number(std::string_view name, const fs::Attributes& attributes) {
  // Nothing is mounted, so there is no device.
  if (name == "d" || name == "D" || name == "Hd" || name == "Ld") return StatNumber{0};
  if (name == "Hr") return StatNumber{major(attributes.device)};
  if (name == "Lr") return StatNumber{minor(attributes.device)};
  // clang-format off
  switch (name.front()) {
    case 'a': return StatNumber{attributes.mode & ALLPERMS, StatNumber::Notation::octal};
    case 'b': return StatNumber{attributes.block_count};
    case 'B': return StatNumber{S_BLKSIZE};
    case 'f': return to_hexadecimal(attributes.mode);
    case 'g': return StatNumber{attributes.gid};
    case 'h': return StatNumber{attributes.link_count};
    case 'i': return StatNumber{get_inode_number(attributes.fid)};
    case 'o': return StatNumber{get_io_bytes(attributes)};
    case 'r': return StatNumber{attributes.device};
    case 'R': return to_hexadecimal(attributes.device);
    case 's': return StatNumber{attributes.size_bytes};
    case 't': return to_hexadecimal(major(attributes.device));
    case 'T': return to_hexadecimal(minor(attributes.device));
    case 'u': return StatNumber{attributes.uid};
    case 'W': return to_seconds(attributes.birth_time);
    case 'X': return to_seconds(attributes.access_time);
    case 'Y': return to_seconds(attributes.modification_time);
    case 'Z': return to_seconds(attributes.change_time);
    default: return std::nullopt;
  }
  // clang-format on
}

StatValue get_file_system_value(char name, const fs::Usage& usage, const std::string& path) {
  // clang-format off
  switch (name) {
    case 'a': return StatNumber{usage.available_bytes / usage_block_bytes};
    case 'b': return StatNumber{usage.total_bytes / usage_block_bytes};
    case 'c': return StatNumber{usage.total_inodes};
    case 'd': return StatNumber{usage.free_inodes};
    case 'f': return StatNumber{usage.free_bytes / usage_block_bytes};
    case 'i': return StatNumber{0};
    case 'l': return StatNumber{max_name_length};
    case 'n': return path;
    case 's': case 'S': return StatNumber{usage_block_bytes};
    case 't': return to_hexadecimal(lustre_super_magic);
    case 'T': return "lustre";
    default: return "?";
  }
  // clang-format on
}

class StatCommand {
 public:
  StatCommand(Lister& lister, const StatOptions& options) : lister_(lister), options_(options) {}

  void run() {
    using enum Lister::Links;
    const std::span paths = options_.session.paths;
    if (options_.file_system) {
      return lister_.walk(paths, follow_operands, {.max_depth = 0},
                          std::bind_front(&StatCommand::write_file_system, this));
    }
    tree::Options walk_options{
        .attributes = uses_any_of("bFhsxXyYzZ") ? fs::AttributeMask::all : fs::AttributeMask::basic,
        .max_depth = 0};
    if (uses_any_of("N")) {
      walk_options.visit = std::bind_front(&Lister::fetch_link_target, &lister_);
    }
    lister_.walk(paths, options_.dereference ? follow_operands : never_follow,
                 std::move(walk_options), std::bind_front(&StatCommand::write_file, this));
  }

 private:
  [[nodiscard]] bool uses_any_of(std::string_view names) const {
    if (lister_.is_json || !options_.format) return true;
    return std::ranges::any_of(*options_.format, [names](const StatDirective& directive) {
      return directive.name.size() == 1 && names.contains(directive.name);
    });
  }

  /// Uses `default_format` unless the options have a format.
  void write_values(std::string_view default_format, const auto& get_value) {
    for (const StatDirective& directive :
         options_.format ? *options_.format : parse_stat_format(default_format, false).value()) {
      lister_.write(directive.literal);
      if (!directive.name.empty()) lister_.write_name(directive.format(get_value(directive.name)));
    }
  }

  void write_file(tree::Entry& entry, const std::string& path) {
    if (entry.error) return lister_.report_error("cannot stat", path, *entry.error);
    const fs::Attributes& attributes = entry.attributes;
    const std::string target = Lister::take_link_target(entry);
    if (lister_.is_json) {
      return lister_.write_record(path, [&](JsonWriter& record) {
        add_identity(record, entry.type, entry.fid);
        add_attributes(record, attributes, target);
      });
    }
    if (!options_.format && !options_.terse) {
      lister_.write_name("  File: " + path + (attributes.is_symbolic_link() ? " -> " : "") +
                         target);
      lister_.write("\n");
    }
    const std::string long_format = std::format(
        "{}{}{}", file_format_start,
        is_device(attributes.mode) ? "%-5h Device type: %Hr,%Lr" : "%h", file_format_end);
    write_values(options_.terse ? terse_file_format : long_format,
                 [&](std::string_view name) -> StatValue {
                   if (const auto number = get_file_number(name, attributes)) return *number;
                   return get_file_text(name.front(), attributes, path, target);
                 });
  }

  std::string get_file_text(char name, const fs::Attributes& attributes, const std::string& path,
                            const std::string& target) {
    const auto or_unknown = [](const std::string& owner) {
      return owner.empty() ? "UNKNOWN" : owner;
    };
    const bool has_birth_time = attributes.birth_time != fs::Timestamp{};
    // clang-format off
    switch (name) {
      case 'A': return format_mode(attributes.mode);
      case 'F': return describe_type(attributes);
      case 'G': return or_unknown(owners_.get_group(attributes.gid));
      case 'n': return path;
      case 'N': return quote(path) + (attributes.is_symbolic_link() ? " -> " + quote(target) : "");
      case 'U': return or_unknown(owners_.get_user(attributes.uid));
      case 'w': return has_birth_time ? format_full_time(lister_.caller, attributes.birth_time) : "-";
      case 'x': return format_full_time(lister_.caller, attributes.access_time);
      case 'y': return format_full_time(lister_.caller, attributes.modification_time);
      case 'z': return format_full_time(lister_.caller, attributes.change_time);
      default: return "?";
    }
    // clang-format on
  }

  void write_file_system(const tree::Entry& entry, const std::string& path) {
    const Result<fs::Usage> usage =
        entry.error ? fail(*entry.error)
                    : lister_.get_file_system().get_usage(lister_.session.get_context()).wait();
    if (!usage) {
      return lister_.report_error("cannot read file system information for", path, usage.error());
    }
    if (lister_.is_json) {
      return lister_.write_record(path, [&](JsonWriter& record) {
        record.add("total_bytes", usage->total_bytes);
        record.add("free_bytes", usage->free_bytes);
        record.add("available_bytes", usage->available_bytes);
        record.add("total_inodes", usage->total_inodes);
        record.add("free_inodes", usage->free_inodes);
      });
    }
    write_values(
        options_.terse ? terse_file_system_format : file_system_format,
        [&](std::string_view name) { return get_file_system_value(name[0], *usage, path); });
  }

  Lister& lister_;
  const StatOptions& options_;
  OwnerNames owners_;
};

}  // namespace

void declare_stat(Flags flags, Caller& caller) {
  const auto options = std::make_shared<StatOptions>();
  flags.add_flag("-L,--dereference", "Follow symbolic links", options->dereference);
  flags.add_flag("-f,--file-system", "Show the usage of the file system instead",
                 options->file_system);
  flags.add_flag("-t,--terse", "Print one line for each file", options->terse);
  flags.add_option({.name = "-c,--format",
                    .value_name = "FORMAT",
                    .help = "Print FORMAT and a newline, with the directives of stat(1)",
                    .is_ordered = true},
                   options->format, [](const std::string& text) {
                     return parse_stat_format(text, false).transform([](StatFormat format) {
                       format.back().literal += '\n';
                       return format;
                     });
                   });
  flags.add_option({.name = "--printf",
                    .value_name = "FORMAT",
                    .help = "Like --format, with backslash escapes and without the newline",
                    .is_ordered = true},
                   options->format, std::bind_back(parse_stat_format, true));
  add_listing_action(flags, caller, options,
                     [options](Lister& lister) { StatCommand(lister, *options).run(); });
}

}  // namespace ulnet::cli
