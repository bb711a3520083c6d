// Resolves a destination's paths one component at a time, so that they follow no symbolic link and
// have no length limit.
#pragma once

#include <cerrno>
#include <expected>
#include <functional>
#include <list>
#include <memory>
#include <string>
#include <string_view>

#include "runtime/descriptor.hpp"

namespace ulnet::copy {

struct LocalError {
  /// For Response::failed_action.
  std::string_view action;
  int error_number = 0;
};

template <class T = void>
using LocalResult = std::expected<T, LocalError>;

inline std::unexpected<LocalError> fail_action(std::string_view action, int error_number = errno) {
  return std::unexpected(LocalError{.action = action, .error_number = error_number});
}

/// A name in an open directory.
struct LocalEntry {
  [[nodiscard]] int get_directory() const { return directory->get(); }

  std::shared_ptr<const runtime::Descriptor> directory;
  std::string name;
};

/// Creates an entry of the given name, like a system call: returns false with errno set.
using EntryCreator = std::function<bool(const char* name)>;

/// Calls `create` with random hidden names until one is new. Returns it, or an empty string with
/// errno set.
std::string create_temporary_entry(const EntryCreator& create);

/// Creates `entry` with `create`. Atomically replaces an existing entry, unless `keeps_existing`.
/// Returns false with errno set.
bool create_or_replace_entry(const LocalEntry& entry, bool keeps_existing,
                             const EntryCreator& create);

/// Returns the path under /proc that names the file of `descriptor`.
std::string get_descriptor_path(int descriptor);

class LocalTree {
 public:
  explicit LocalTree(std::string operand) : operand_(std::move(operand)) {}

  [[nodiscard]] const std::string& get_operand() const { return operand_; }

  /// Opens the directory that has `path`. An error has the given `action`.
  LocalResult<LocalEntry> resolve(std::string_view path, std::string_view action);
  /// Returns an O_PATH descriptor, or null with errno set.
  std::shared_ptr<const runtime::Descriptor> open_directory(std::string_view path);

 private:
  struct CachedDirectory {
    std::string path;
    std::shared_ptr<const runtime::Descriptor> descriptor;
  };

  /// Returns the deepest cached directory that is `path` or above it, or null.
  const CachedDirectory* find_ancestor(std::string_view path);

  std::string operand_;
  std::shared_ptr<const runtime::Descriptor> root_;
  /// Most recently used first.
  std::list<CachedDirectory> cache_;
};

/// Opens the directory that has the last component of `path`, following links as the kernel does.
LocalResult<LocalEntry> resolve_user_path(const std::string& path, std::string_view action);

}  // namespace ulnet::copy
