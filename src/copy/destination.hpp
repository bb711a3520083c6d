// The operations that a copy performs on its destination.
//
// A path is relative to the destination operand, which is itself the empty path. Only the operand
// is followed if it is a symbolic link, or opened if it is a device, so no sequence of requests
// reaches anything outside it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <tuple>
#include <ulnet/fs/attributes.hpp>
#include <ulnet/task.hpp>
#include <variant>
#include <vector>

#include "base/immovable.hpp"

namespace ulnet::copy {

/// The options that both the source side and the destination obey.
struct Policy {
  /// `-p`: mode, ACLs, owner and times.
  bool preserves_attributes = false;
  /// `-a`: also hard links and xattrs.
  bool preserves_all = false;
  /// `-n`.
  bool keeps_existing = false;
  /// `-f`: replaces an existing file that cannot be opened for writing.
  bool forces = false;
};

inline constexpr std::string_view access_acl_name = "system.posix_acl_access";
inline constexpr std::string_view default_acl_name = "system.posix_acl_default";

/// The source's attributes. Without Policy::preserves_attributes, only `mode` and `device` apply.
struct Metadata {
  std::uint32_t mode = 0;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::uint64_t device = 0;
  fs::Timestamp access_time{};
  fs::Timestamp modification_time{};
  /// Includes the ACLs.
  std::vector<fs::Xattr> xattrs{};
  auto fields() { return std::tie(mode, uid, gid, device, access_time, modification_time, xattrs); }
};

/// Returns the `mode` and `modification_time` of `path`. The mode is 0 if it does not exist.
struct Stat {
  std::string path;
  /// Only for the operand. A dangling link is returned itself.
  bool follows = false;
  auto fields() { return std::tie(path, follows); }
};

/// Creates a directory in which the caller can create entries, unless one exists. Returns `is_new`,
/// and in `mode` the permissions that FinishDirectory must set if none are preserved.
struct MakeDirectory {
  std::string path;
  std::uint32_t mode = 0;
  auto fields() { return std::tie(path, mode); }
};

struct FinishDirectory {
  std::string path;
  Metadata metadata;
  auto fields() { return std::tie(path, metadata); }
};

/// Starts a regular file, which appears under `path` only at CommitFile.
struct CreateFile {
  /// Chosen by the caller, and valid until CommitFile or DiscardFile.
  std::uint64_t file_id = 0;
  std::string path;
  Metadata metadata;
  /// The result of Stat, which the destination need not repeat for a new file.
  bool exists = false;
  auto fields() { return std::tie(file_id, path, metadata, exists); }
};

/// The offsets of one file increase. A range that is never written is a hole.
struct WriteData {
  std::uint64_t file_id = 0;
  std::uint64_t offset = 0;
  std::span<const std::byte> data;
  auto fields() { return std::tie(file_id, offset, data); }
};

struct CommitFile {
  std::uint64_t file_id = 0;
  std::uint64_t size_bytes = 0;
  auto fields() { return std::tie(file_id, size_bytes); }
};

struct DiscardFile {
  std::uint64_t file_id = 0;
  auto fields() { return std::tie(file_id); }
};

/// CreateFile, WriteData and CommitFile in one request.
struct WriteWholeFile {
  CreateFile file;
  std::span<const std::byte> data;
  auto fields() { return std::tie(file, data); }
};

/// Creates a symbolic link, a device, a FIFO or a socket.
struct MakeSpecialFile {
  std::string path;
  Metadata metadata;
  std::string link_target;
  auto fields() { return std::tie(path, metadata, link_target); }
};

struct MakeHardLink {
  std::string path;
  std::string existing_path;
  auto fields() { return std::tie(path, existing_path); }
};

using Request =
    std::variant<Stat, MakeDirectory, FinishDirectory, CreateFile, WriteData, CommitFile,
                 DiscardFile, WriteWholeFile, MakeSpecialFile, MakeHardLink>;

struct Response {
  [[nodiscard]] bool has_failed() const { return error_number != 0; }

  int error_number = 0;
  /// The words of cp's message that precede the file's name, such as `error writing`.
  std::string failed_action{};
  std::uint32_t mode = 0;
  fs::Timestamp modification_time{};
  bool is_new = false;
  auto fields() { return std::tie(error_number, failed_action, mode, modification_time, is_new); }
};

class Destination : public base::Polymorphic {
 public:
  /// Calls overlap. The requests for one file take effect in the order in which they are awaited.
  virtual Task<Response> execute(Request request) = 0;
};

}  // namespace ulnet::copy
