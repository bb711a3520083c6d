#include "copy/local_tree.hpp"

#include <fcntl.h>

#include <cstdio>
#include <format>
#include <random>

namespace ulnet::copy {
namespace {

constexpr std::size_t max_cached_directory_count = 32;
constexpr int max_temporary_name_attempts = 16;

std::shared_ptr<const runtime::Descriptor> open_path(int directory, const std::string& name,
                                                     int flags) {
  runtime::Descriptor descriptor(
      openat(directory, name.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC | flags));
  if (!descriptor) return nullptr;
  return std::make_shared<const runtime::Descriptor>(std::move(descriptor));
}

bool is_valid_component(std::string_view name) {
  return !name.empty() && name != "." && name != ".." && !name.contains('\0');
}

}  // namespace

std::string create_temporary_entry(const EntryCreator& create) {
  thread_local std::mt19937_64 generator(std::random_device{}());
  for (int attempt = 0; attempt < max_temporary_name_attempts; ++attempt) {
    std::string name = std::format(".ulnet-{:016x}", generator());
    if (create(name.c_str())) return name;
    if (errno != EEXIST) break;
  }
  return {};
}

bool create_or_replace_entry(const LocalEntry& entry, bool keeps_existing,
                             const EntryCreator& create) {
  if (create(entry.name.c_str())) return true;
  if (errno != EEXIST || keeps_existing) return false;
  const std::string temporary_name = create_temporary_entry(create);
  if (temporary_name.empty()) return false;
  const int directory = entry.get_directory();
  const int status = renameat(directory, temporary_name.c_str(), directory, entry.name.c_str());
  const int rename_errno = errno;
  // Also after success: rename() keeps both names if they are links to one inode.
  unlinkat(directory, temporary_name.c_str(), 0);
  errno = rename_errno;
  return status == 0;
}

std::string get_descriptor_path(int descriptor) {
  return std::format("/proc/self/fd/{}", descriptor);
}

LocalResult<LocalEntry> resolve_user_path(const std::string& path, std::string_view action) {
  if (path.empty()) return fail_action(action, ENOENT);
  const std::size_t last_index = path.find_last_not_of('/');
  const std::size_t name_index =
      last_index == std::string::npos ? 0 : path.find_last_of('/', last_index) + 1;
  auto directory = open_path(AT_FDCWD, name_index == 0 ? "." : path.substr(0, name_index), 0);
  if (!directory) return fail_action(action);
  return LocalEntry{.directory = std::move(directory), .name = path.substr(name_index)};
}

LocalResult<LocalEntry> LocalTree::resolve(std::string_view path, std::string_view action) {
  if (path.empty()) return resolve_user_path(operand_, action);
  const std::size_t name_index = path.rfind('/') + 1;
  const std::string_view name = path.substr(name_index);
  if (!is_valid_component(name)) return fail_action(action, EINVAL);
  auto directory = open_directory(path.substr(0, name_index == 0 ? 0 : name_index - 1));
  if (!directory) return fail_action(action);
  return LocalEntry{.directory = std::move(directory), .name = std::string(name)};
}

const LocalTree::CachedDirectory* LocalTree::find_ancestor(std::string_view path) {
  auto deepest = cache_.end();
  for (auto cached = cache_.begin(); cached != cache_.end(); ++cached) {
    const std::size_t length = cached->path.size();
    if (deepest != cache_.end() && length <= deepest->path.size()) continue;
    if (!path.starts_with(cached->path) || (length < path.size() && path[length] != '/')) continue;
    deepest = cached;
    if (length == path.size()) break;
  }
  if (deepest == cache_.end()) return nullptr;
  cache_.splice(cache_.begin(), cache_, deepest);
  return &cache_.front();
}

std::shared_ptr<const runtime::Descriptor> LocalTree::open_directory(std::string_view path) {
  if (!root_) root_ = open_path(AT_FDCWD, operand_, 0);
  if (!root_) return nullptr;
  const CachedDirectory* const ancestor = find_ancestor(path);
  auto directory = ancestor != nullptr ? ancestor->descriptor : root_;
  for (std::size_t start = ancestor != nullptr ? ancestor->path.size() + 1 : 0;
       start < path.size();) {
    const std::size_t end = std::min(path.find('/', start), path.size());
    const std::string name(path.substr(start, end - start));
    errno = EINVAL;
    if (!is_valid_component(name)) return nullptr;
    directory = open_path(directory->get(), name, O_NOFOLLOW);
    if (!directory) return nullptr;
    cache_.emplace_front(std::string(path.substr(0, end)), directory);
    if (cache_.size() > max_cached_directory_count) cache_.pop_back();
    start = end + 1;
  }
  return directory;
}

}  // namespace ulnet::copy
