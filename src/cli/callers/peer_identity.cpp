#include "cli/callers/peer_identity.hpp"

#include <fstream>
#include <limits>
#include <vector>

#include "fs/credentials.hpp"
#include "runtime/unix_socket.hpp"

namespace ulnet::cli {

bool is_ambiguous_uid(uid_t uid) {
  uid_t overflow_uid = 65534;
  std::ifstream("/proc/sys/kernel/overflowuid") >> overflow_uid;
  uid_t range_start = 0;
  uid_t range_length = 0;
  std::ifstream("/proc/self/uid_map") >> range_start >> range_start >> range_length;
  return uid == overflow_uid && range_length != std::numeric_limits<uid_t>::max();
}

bool is_trusted_peer(const daemon::Socket& socket) {
  const uid_t peer_uid = socket.get_peer_uid();
  return peer_uid == 0 || (peer_uid == geteuid() && !is_ambiguous_uid(peer_uid));
}

Result<fs::Credentials> get_peer_credentials(const daemon::Socket& socket,
                                             std::uint64_t claimed_capabilities) {
  const ucred peer = runtime::get_peer_process(socket.get_fd());
  // With too little room, the call fails and reports the size.
  socklen_t size = 0;
  getsockopt(socket.get_fd(), SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
  std::vector<std::uint32_t> groups(size / sizeof(gid_t));
  if (peer.uid == runtime::unknown_uid || is_ambiguous_uid(peer.uid) ||
      getsockopt(socket.get_fd(), SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) != 0) {
    return fail(Errc::refused, "the node cannot establish the caller's identity");
  }
  // The socket does not record capabilities. Any user can gain them after connecting, by executing
  // a set-user-ID program, so they count only for a peer that connected as root.
  const std::uint64_t capabilities =
      peer.uid == 0 ? fs::read_capabilities(peer.pid) & claimed_capabilities : 0;
  return fs::make_host_credentials({peer.uid, peer.gid, std::move(groups), capabilities});
}

}  // namespace ulnet::cli
