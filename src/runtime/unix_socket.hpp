#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cstddef>
#include <string_view>

#include "runtime/descriptor.hpp"

namespace ulnet::runtime {

/// Creates a Unix socket and calls `bind_or_connect` on it. A `path` that starts with `@` is in the
/// abstract namespace. On failure, returns an empty Descriptor and sets errno.
inline Descriptor open_unix_socket(decltype(&connect) bind_or_connect, int type,
                                   std::string_view path) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (path.empty() || path.size() >= sizeof address.sun_path) {
    errno = path.empty() ? ENOENT : ENAMETOOLONG;
    return {};
  }
  std::ranges::copy(path, &address.sun_path[0]);
  if (path.front() == '@') address.sun_path[0] = '\0';
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());
  Descriptor descriptor(socket(AF_UNIX, type | SOCK_CLOEXEC, 0));
  if (!descriptor ||
      bind_or_connect(descriptor.get(), reinterpret_cast<const sockaddr*>(&address), size) != 0) {
    return {};
  }
  return descriptor;
}

inline constexpr auto unknown_uid = static_cast<uid_t>(-1);

/// Returns the peer of a Unix socket as it was when it connected. On failure, its uid is
/// `unknown_uid`.
inline ucred get_peer_process(int descriptor) {
  ucred peer{.pid = 0, .uid = unknown_uid, .gid = unknown_uid};
  socklen_t size = sizeof peer;
  getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

}  // namespace ulnet::runtime
