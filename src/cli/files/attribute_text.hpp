// Attributes in the notation of coreutils, and as JSON.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <ulnet/fs/attributes.hpp>

#include "cli/callers/caller.hpp"
#include "cli/files/json_writer.hpp"

namespace ulnet::cli {

struct FileType {
  /// The S_IFMT bits.
  std::uint32_t bits;
  /// For `ls -l`.
  char letter;
  /// For `stat`.
  std::string_view description;
  std::string_view json_name;
};

const FileType& get_file_type(std::uint32_t mode);
/// Parses the letter of `find -type`, and returns its S_IFMT bits.
Result<std::uint32_t> parse_file_type(std::string_view text);
constexpr bool is_device(std::uint32_t mode) { return S_ISCHR(mode) || S_ISBLK(mode); }

/// For example `drwxr-xr-x`.
std::string format_mode(std::uint32_t mode);
/// Rounds up to a power of 1024, as `ls -h` does: `1023`, `1.1K` or `12M`.
std::string format_human_size(std::uint64_t bytes);
/// Returns `count` divided by `unit`, rounded up.
constexpr std::uint64_t count_units(std::uint64_t count, std::uint64_t unit) {
  return (count / unit) + (count % unit != 0 ? 1 : 0);
}

/// Formats `time` in the time zone of `caller`, with a `format` for strftime().
std::string format_local_time(Caller& caller, fs::Timestamp time, const char* format);
/// For example `2027-01-07 16:20:00.000000000 +0000`.
std::string format_full_time(Caller& caller, fs::Timestamp time);

/// Looks up each name once, in the databases of this host.
class OwnerNames {
 public:
  /// The results are empty for an unknown ID.
  const std::string& get_user(std::uint32_t uid);
  const std::string& get_group(std::uint32_t gid);

 private:
  std::map<std::uint32_t, std::string> users_;
  std::map<std::uint32_t, std::string> groups_;
};

/// Parses a name or a number.
Result<std::uint32_t> parse_user(const std::string& text);
Result<std::uint32_t> parse_group(const std::string& text);

/// Adds what a directory entry has: the type, the FID and the inode number.
void add_identity(JsonWriter& object, std::uint32_t type, const fs::Fid& fid);
/// Adds the rest of `attributes`, which must be from AttributeMask::all.
void add_attributes(JsonWriter& object, const fs::Attributes& attributes,
                    std::string_view link_target);

}  // namespace ulnet::cli
