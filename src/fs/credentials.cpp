#include "fs/credentials.hpp"

#include <linux/capability.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <format>
#include <fstream>
#include <optional>
#include <ulnet/fs/error.hpp>

namespace ulnet::fs {
namespace {

/// The kernel's PROC_USER_INIT_INO.
constexpr ino_t initial_user_namespace_inode = 0xeffffffd;

/// Returns the ID that `id` has outside this user namespace, or nullopt if it has none.
std::optional<std::uint32_t> map_id(const char* map_path, std::uint32_t id) {
  std::ifstream map(map_path);
  for (std::uint32_t inner = 0, outer = 0, count = 0; map >> inner >> outer >> count;) {
    if (id >= inner && id - inner < count) return outer + (id - inner);
  }
  return std::nullopt;
}

}  // namespace

Credentials::Credentials(std::uint32_t uid, std::uint32_t gid, std::vector<std::uint32_t> groups,
                         std::uint64_t capabilities) {
  std::ranges::sort(groups);
  identity_ = std::make_shared<const Identity>(uid, gid, std::move(groups), capabilities);
}

bool Credentials::is_in_group(std::uint32_t gid) const {
  return gid == identity_->gid || std::ranges::binary_search(identity_->groups, gid);
}

Result<Credentials> Credentials::get_current() {
  std::vector<std::uint32_t> groups(static_cast<std::size_t>(getgroups(0, nullptr)));
  if (getgroups(static_cast<int>(groups.size()), groups.data()) != std::ssize(groups)) {
    return fail_with_errno(EAGAIN, "the process's groups changed while they were read");
  }
  // Privilege that comes from the program's file is for its sockets, and not for its user.
  if (getauxval(AT_SECURE) != 0 && getuid() != 0) {
    return make_host_credentials({getuid(), getgid(), std::move(groups), 0});
  }
  return make_host_credentials(
      {geteuid(), getegid(), std::move(groups), read_capabilities(gettid())});
}

std::uint64_t read_capabilities(pid_t pid) {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = pid};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> words{};
  // To capget(), 0 is the caller. It is also the PID of a peer in another PID namespace.
  if (pid == 0 || syscall(SYS_capget, &header, words.data()) != 0) return 0;
  return words[0].effective | (std::uint64_t{words[1].effective} << 32U);
}

Result<Credentials> make_host_credentials(const Credentials& local) {
  struct stat user_namespace{};
  if (stat("/proc/self/ns/user", &user_namespace) != 0) {
    // A kernel without user namespaces lacks that file too.
    if (errno == ENOENT && access("/proc/self/ns", F_OK) == 0) return local;
    return fail_with_errno(EPERM, "cannot establish the caller's identity: /proc is not mounted");
  }
  if (user_namespace.st_ino == initial_user_namespace_inode) return local;

  const auto uid = map_id("/proc/self/uid_map", local.get_uid());
  const auto gid = map_id("/proc/self/gid_map", local.get_gid());
  if (!uid || !gid) {
    return fail_with_errno(EPERM, std::format("cannot establish the caller's identity: uid {} or "
                                              "gid {} has no mapping in this user namespace",
                                              local.get_uid(), local.get_gid()));
  }
  std::vector<std::uint32_t> groups;
  for (const std::uint32_t group : local.get_groups()) {
    if (const auto mapped = map_id("/proc/self/gid_map", group)) groups.push_back(*mapped);
  }
  return Credentials(*uid, *gid, std::move(groups), 0);
}

}  // namespace ulnet::fs
