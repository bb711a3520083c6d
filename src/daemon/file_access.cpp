#include "daemon/file_access.hpp"

#include <algorithm>
#include <format>

namespace ulnet::daemon {
namespace {

constexpr std::size_t max_file_commands = 16;
constexpr std::size_t max_file_commands_per_user = 4;

}  // namespace

bool is_allowed(std::span<const fs::Address> allowed, const fs::Address& address) {
  return std::ranges::any_of(allowed, [&](const fs::Address& candidate) {
    return candidate.fs_name == address.fs_name &&
           std::ranges::all_of(address.mgs_nids, [&](const Nid& nid) {
             return std::ranges::contains(candidate.mgs_nids, nid);
           });
  });
}

Result<void> FileAccess::check_allowed(const fs::Address& address) const {
  if (is_allowed(allowed, address)) return {};
  return fail(Errc::refused,
              std::format("permission denied: other users may use a file system "
                          "through this node only if `ulnet serve` has --allow-fs {}",
                          to_string(address)));
}

Result<std::shared_ptr<void>> FileAccess::admit(uid_t uid, std::span<const fs::Address> addresses) {
  for (const fs::Address& address : addresses) {
    if (auto checked = check_allowed(address); !checked) return fail(std::move(checked.error()));
  }
  const std::lock_guard lock(mutex_);
  if (command_uids_.size() >= max_file_commands ||
      command_uids_.count(uid) >= max_file_commands_per_user) {
    return fail(Errc::busy, std::format("the node runs at most {} file commands for each user, and "
                                        "{} for all; retry when one has finished",
                                        max_file_commands_per_user, max_file_commands));
  }
  return std::shared_ptr<void>(nullptr, [this, entry = command_uids_.insert(uid)](void* /*null*/) {
    const std::lock_guard release_lock(mutex_);
    command_uids_.erase(entry);
  });
}

}  // namespace ulnet::daemon
