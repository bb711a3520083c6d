#include "cli/files/attribute_text.hpp"

#include <grp.h>
#include <pwd.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <format>
#include <limits>
#include <vector>

#include "cli/program/values.hpp"

namespace ulnet::cli {
namespace {

constexpr auto file_types = std::to_array<FileType>({
    {S_IFREG, '-', "regular file", "file"},
    {S_IFDIR, 'd', "directory", "directory"},
    {S_IFLNK, 'l', "symbolic link", "symlink"},
    {S_IFIFO, 'p', "fifo", "fifo"},
    {S_IFSOCK, 's', "socket", "socket"},
    {S_IFCHR, 'c', "character special file", "character_device"},
    {S_IFBLK, 'b', "block special file", "block_device"},
});
constexpr FileType unknown_file_type{0, '?', "weird file", "unknown"};

/// Calls `look_up`, such as getpwuid_r(), and returns `field` of the record that it finds.
template <class Value, class Key, class Record, class Field>
std::optional<Value> look_up_owner(int (*look_up)(Key, Record*, char*, std::size_t, Record**),
                                   std::type_identity_t<Key> key, Field Record::* field) {
  constexpr std::size_t max_record_bytes = std::size_t{16} << 20U;
  std::vector<char> buffer(4096);
  Record record{};
  Record* found = nullptr;
  while (look_up(key, &record, buffer.data(), buffer.size(), &found) == ERANGE &&
         buffer.size() < max_record_bytes) {
    buffer.resize(buffer.size() * 4);
  }
  if (found == nullptr) return std::nullopt;
  return Value(record.*field);
}

/// A number is never looked up, so that one command line causes at most one slow, failing lookup.
Result<std::uint32_t> parse_owner(const std::string& text,
                                  const std::function<std::optional<std::uint32_t>()>& look_up,
                                  std::string_view kind) {
  if (const auto id = make_integer_parser(0, std::numeric_limits<std::uint32_t>::max())(text)) {
    return static_cast<std::uint32_t>(*id);
  }
  if (const auto id = look_up()) return *id;
  return fail(Errc::invalid_argument, std::format("{:?} is not a known {}", text, kind));
}

}  // namespace

const FileType& get_file_type(std::uint32_t mode) {
  const auto* const type = std::ranges::find(file_types, mode & S_IFMT, &FileType::bits);
  return type == file_types.end() ? unknown_file_type : *type;
}

Result<std::uint32_t> parse_file_type(std::string_view text) {
  for (const FileType& type : file_types) {
    if (text.size() == 1 && text.front() == (S_ISREG(type.bits) ? 'f' : type.letter)) {
      return type.bits;
    }
  }
  return fail(Errc::invalid_argument,
              std::format("must be one of b, c, d, f, l, p, s, got {:?}", text));
}

std::string format_mode(std::uint32_t mode) {
  std::string text = "?rwxrwxrwx";
  text[0] = get_file_type(mode).letter;
  for (unsigned bit = 0; bit < 9; ++bit) {
    if ((mode & (1U << bit)) == 0) text[9 - bit] = '-';
  }
  if ((mode & S_ISUID) != 0) text[3] = text[3] == 'x' ? 's' : 'S';
  if ((mode & S_ISGID) != 0) text[6] = text[6] == 'x' ? 's' : 'S';
  if ((mode & S_ISVTX) != 0) text[9] = text[9] == 'x' ? 't' : 'T';
  return text;
}

std::string format_human_size(std::uint64_t bytes) {
  if (bytes < 1024) return std::to_string(bytes);
  std::uint64_t unit = 1024;
  std::string_view suffixes = "KMGTPE";
  for (; count_units(bytes, unit) >= 1024; unit *= 1024) suffixes.remove_prefix(1);
  const std::uint64_t tenths = (bytes / unit * 10) + count_units(bytes % unit * 10, unit);
  if (tenths < 100) return std::format("{}.{}{}", tenths / 10, tenths % 10, suffixes.front());
  return std::format("{}{}", count_units(bytes, unit), suffixes.front());
}

std::string format_local_time(Caller& caller, fs::Timestamp time, const char* format) {
  // Beyond this, the year overflows std::tm.
  constexpr std::int64_t max_seconds = std::int64_t{1} << 55U;
  const std::int64_t seconds = time.time_since_epoch().count();
  if (seconds > max_seconds || seconds < -max_seconds) return std::to_string(seconds);
  const std::tm local_time = caller.to_local_time(time);
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), format, &local_time)};
}

std::string format_full_time(Caller& caller, fs::Timestamp time) {
  return format_local_time(caller, time, "%Y-%m-%d %H:%M:%S.000000000 %z");
}

const std::string& OwnerNames::get_user(std::uint32_t uid) {
  const auto [user, is_new] = users_.try_emplace(uid);
  if (is_new) {
    user->second = look_up_owner<std::string>(getpwuid_r, uid, &passwd::pw_name).value_or("");
  }
  return user->second;
}

const std::string& OwnerNames::get_group(std::uint32_t gid) {
  const auto [owner, is_new] = groups_.try_emplace(gid);
  if (is_new) {
    owner->second = look_up_owner<std::string>(getgrgid_r, gid, &group::gr_name).value_or("");
  }
  return owner->second;
}

Result<std::uint32_t> parse_user(const std::string& text) {
  return parse_owner(
      text, [&] { return look_up_owner<uid_t>(getpwnam_r, text.c_str(), &passwd::pw_uid); },
      "user");
}

Result<std::uint32_t> parse_group(const std::string& text) {
  return parse_owner(
      text, [&] { return look_up_owner<gid_t>(getgrnam_r, text.c_str(), &group::gr_gid); },
      "group");
}

void add_identity(JsonWriter& object, std::uint32_t type, const fs::Fid& fid) {
  object.add("type", get_file_type(type).json_name);
  object.add("fid", fid);
  object.add("inode", get_inode_number(fid));
}

void add_attributes(JsonWriter& object, const fs::Attributes& attributes,
                    std::string_view link_target) {
  object.add("mode", std::format("{:04o}", attributes.mode & ALLPERMS));
  object.add("links", attributes.link_count);
  object.add("uid", attributes.uid);
  object.add("gid", attributes.gid);
  object.add("projid", attributes.project_id);
  object.add("size", attributes.size_bytes);
  object.add("blocks", attributes.block_count);
  object.add("atime", attributes.access_time);
  object.add("mtime", attributes.modification_time);
  object.add("ctime", attributes.change_time);
  if (attributes.birth_time != fs::Timestamp{}) object.add("btime", attributes.birth_time);
  object.add("mdt_index", attributes.mdt_index);
  object.add("has_acl", attributes.has_acl);
  if (attributes.is_symbolic_link()) object.add("target", link_target);
  if (is_device(attributes.mode)) {
    object.add("major", major(attributes.device));
    object.add("minor", minor(attributes.device));
  }
}

}  // namespace ulnet::cli
