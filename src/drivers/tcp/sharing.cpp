#include "drivers/tcp/sharing.hpp"

#include <algorithm>
#include <fstream>
#include <random>
#include <ulnet/format.hpp>

#include "drivers/tcp/socket.hpp"
#include "runtime/unix_socket.hpp"

namespace ulnet::tcp {
namespace {

/// Kernel LNet never connects to a PID with this flag. Without it, a connection error of one
/// process would make the kernel close the connections of all processes on the NID.
constexpr Pid user_pid_flag = 0x80000000;
/// The kernel derives lower PIDs from source ports, and reserves the top four bits.
constexpr Pid min_client_pid = user_pid_flag | 0x10000U;
constexpr Pid max_client_pid = user_pid_flag | 0x0fffffffU;

constexpr Duration mark_retry_period = std::chrono::milliseconds(20);
constexpr std::string_view responder_directory = "@ulnet/responder/";

// Short, because two IPv6 NIDs must fit in the 107 bytes of a name.
std::string make_responder_prefix(const Nid& nid, std::uint16_t port) {
  return std::format("{}{:x}/{}/", responder_directory, hash_value(nid), port);
}

}  // namespace

PidClaim claim_client_pid() {
  std::random_device entropy;
  for (;;) {
    const Pid pid = std::uniform_int_distribution<Pid>(min_client_pid, max_client_pid)(entropy);
    auto name = runtime::open_unix_socket(bind, SOCK_DGRAM, std::format("@ulnet/pid/{:#x}", pid));
    if (name || errno != EADDRINUSE) return {.pid = pid, .name = std::move(name)};
  }
}

std::string make_owner_name(const Nid& nid, std::uint16_t port, std::uint16_t default_port) {
  return port == default_port ? std::format("@ulnet/nid/{}", nid)
                              : std::format("@ulnet/nid/{}/{}", nid, port);
}

OwnerMark::OwnerMark(runtime::Loop& loop, const Nid& nid, std::uint16_t port)
    : loop_(loop), name_(make_owner_name(nid, port, TcpConfig().port)) {
  bind_name();
}

// If another user has bound the name first, clients find that socket for as long as it exists.
void OwnerMark::bind_name() {
  socket_ = runtime::open_unix_socket(bind, SOCK_DGRAM, name_);
  if (!socket_) loop_.arm(retry_timer_, mark_retry_period);
}

bool has_ulnet_owner(const Nid& nid, std::uint16_t port) {
  return runtime::open_unix_socket(connect, SOCK_DGRAM,
                                   make_owner_name(nid, port, TcpConfig().port)) &&
         may_have_listener(nid, port);
}

std::string make_responder_name(const Nid& nid, std::uint16_t port, const Nid& peer,
                                unsigned slot) {
  return std::format("{}{}/{}", make_responder_prefix(nid, port), peer, slot);
}

bool has_responder(std::span<const Nid> nids, std::uint16_t port) {
  std::ifstream table("/proc/thread-self/net/unix");
  for (std::string line; std::getline(table, line);) {
    const auto is_listed = [&](const Nid& nid) {
      return line.contains(make_responder_prefix(nid, port));
    };
    if (line.contains(responder_directory) && std::ranges::any_of(nids, is_listed)) return true;
  }
  return false;
}

std::uint64_t get_host_incarnation() {
  static const std::uint64_t incarnation = [] {
    std::uint64_t boot_id = 0;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> std::hex >> boot_id;
    std::uint64_t cookie = 0;
    socklen_t size = sizeof cookie;
    const runtime::Descriptor socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    getsockopt(socket.get(), SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size);
    // The low bits are left for Responder.
    return (boot_id << 32U) + (cookie << 8U);
  }();
  return incarnation;
}

}  // namespace ulnet::tcp
