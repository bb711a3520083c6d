// An open directory.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <ulnet/fs/attributes.hpp>
#include <ulnet/fs/context.hpp>
#include <ulnet/fs/operation.hpp>
#include <vector>

namespace ulnet::fs {

class OpenDirectory;

struct DirectoryEntry {
  /// Never empty, and has no slash or NUL.
  std::string name;
  Fid fid;
  /// The S_IFMT bits of the mode, or 0 if the server does not report them.
  std::uint32_t type = 0;
  /// For DirectoryOptions::start_cookie, to continue after this entry.
  std::uint64_t next_cookie = 0;
  /// Set if DirectoryOptions::attributes is. ENOENT means that the entry has just been removed.
  std::optional<Result<Attributes>> attributes{};
};

struct DirectoryOptions {
  /// Fetches the attributes of each batch of entries concurrently.
  std::optional<AttributeMask> attributes{};
  /// Also returns `.` and `..`.
  bool dot_entries = false;
  std::uint64_t start_cookie = 0;
};

/// Any thread may use it, one call at a time. Calls have the identity of the opener.
class Directory {
 public:
  explicit Directory(std::shared_ptr<OpenDirectory> open_directory);
  Directory(Directory&&) noexcept = default;
  Directory& operator=(Directory&& other) noexcept {
    std::swap(open_directory_, other.open_directory_);
    return *this;
  }
  Directory(const Directory&) = delete;
  Directory& operator=(const Directory&) = delete;
  ~Directory();

  [[nodiscard]] const Fid& get_fid() const;

  /// Returns the next batch of entries, in hash order. It is empty only at the end.
  Operation<std::vector<DirectoryEntry>> read(std::stop_token stop = {});

 private:
  std::shared_ptr<OpenDirectory> open_directory_;
};

}  // namespace ulnet::fs
