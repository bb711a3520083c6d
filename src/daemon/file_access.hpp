// Which file systems other users may reach through the daemon, and with how many commands. Like a
// mount, it is the administrator's choice: the servers believe the uids of this host.
#pragma once

#include <sys/types.h>

#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <ulnet/fs/address.hpp>
#include <vector>

namespace ulnet::daemon {

/// Returns true if an element of `allowed` has the name and every MGS NID of `address`.
bool is_allowed(std::span<const fs::Address> allowed, const fs::Address& address);

class FileAccess {
 public:
  [[nodiscard]] Result<void> check_allowed(const fs::Address& address) const;
  /// Thread-safe. The command counts against the limits until the result is destroyed.
  Result<std::shared_ptr<void>> admit(uid_t uid, std::span<const fs::Address> addresses);

  /// Set it before the control socket is served.
  std::vector<fs::Address> allowed;

 private:
  std::mutex mutex_;
  /// One element for each running command.
  std::multiset<uid_t> command_uids_;
};

}  // namespace ulnet::daemon
