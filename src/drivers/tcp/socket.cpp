#include "drivers/tcp/socket.hpp"

#include <linux/tcp.h>

#include <expected>
#include <ulnet/format.hpp>

#include "wire/socket_address.hpp"

namespace ulnet::tcp {
namespace {

using runtime::describe_errno;
using runtime::Descriptor;
using wire::SocketAddress;

constexpr std::uint16_t highest_source_port = 1023;
constexpr std::uint16_t lowest_source_port = 512;
/// Clients leave the lowest ports to PID 12345, so that kernel LNet can always reconnect.
constexpr std::uint16_t lowest_client_port = 521;
/// Not used as source ports, because kernel LNet may be loaded later and listen on them.
constexpr bool is_lnet_port(std::uint16_t port) { return port == 987 || port == 988; }

void set_option(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

tcp_info get_tcp_info(const Descriptor& socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &size);
  return info;
}

enum class PortSharing : std::uint8_t { ulnet_only, with_kernel };

/// Returns the socket or an errno value.
std::expected<Descriptor, int> open_bound_socket(const Nid& local_nid, std::uint16_t port,
                                                 PortSharing sharing = PortSharing::ulnet_only) {
  const SocketAddress address(local_nid, port);
  Descriptor socket(::socket(address.get_family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket) return std::unexpected(errno);
  // Lets one source port serve many peers, and a restarted node bind despite TIME_WAIT connections.
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (sharing == PortSharing::with_kernel) enable_port_reuse(socket);
  set_option(socket, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
  if (bind(socket.get(), address.get(), address.size()) != 0) return std::unexpected(errno);
  return socket;
}

std::expected<Descriptor, int> open_connecting_socket(const Nid& local_nid,
                                                      std::uint16_t source_port,
                                                      const SocketAddress& peer,
                                                      const SocketPreparer& prepare) {
  auto socket = open_bound_socket(local_nid, source_port, PortSharing::with_kernel);
  if (socket && prepare) prepare(*socket);
  if (socket && connect(socket->get(), peer.get(), peer.size()) != 0 && errno != EINPROGRESS) {
    return std::unexpected(errno);
  }
  return socket;
}

Error make_listen_error(int error_number, const Nid& local_nid, std::uint16_t port) {
  std::string reason = describe_errno(error_number);
  if (error_number == EACCES) {
    reason =
        "binding a port below 1024 needs privilege; run as root, grant CAP_NET_BIND_SERVICE, or "
        "configure all nodes with a port above 1023 and `--accept all`";
  } else if (error_number == EADDRINUSE) {
    reason =
        "another program or kernel LNet listens there, or its connections are in TIME_WAIT; stop "
        "the listener, wait one minute, or use another address or port";
  }
  return {.code = error_number == EADDRINUSE ? Errc::nid_in_use : Errc::system,
          .message = std::format("cannot listen on {} port {}: {}", address_to_string(local_nid),
                                 port, reason)};
}

Error make_port_exhaustion_error(const Nid& local_nid, const Nid& peer) {
  return {
      .code = Errc::system,
      .message = std::format(
          "no source port below 1024 is free for a connection from {} to {}: each process needs "
          "3, which limits an address to about 170 processes for each server; run fewer at "
          "once, or use another source address",
          address_to_string(local_nid), address_to_string(peer))};
}

}  // namespace

Result<void> check_address(const Nid& local_nid) {
  if (wire::has_link_local_address(local_nid)) {
    return fail(Errc::invalid_argument,
                std::format("cannot use {}: a NID's address cannot be link-local", local_nid));
  }
  const bool unspecified = local_nid.address() == Nid::Address{};
  const auto socket =
      unspecified ? std::unexpected(EADDRNOTAVAIL) : open_bound_socket(local_nid, 0);
  if (socket) return {};
  return fail(Errc::system,
              std::format("cannot use {}: {}", local_nid,
                          socket.error() == EADDRNOTAVAIL
                              ? "no interface of this host has that address; see `ip address`"
                              : describe_errno(socket.error())));
}

Result<Descriptor> open_listener(const Nid& local_nid, std::uint16_t port) {
  auto socket = open_bound_socket(local_nid, port);
  if (!socket) return fail(make_listen_error(socket.error(), local_nid, port));
  if (listen(socket->get(), SOMAXCONN) != 0) return fail(make_listen_error(errno, local_nid, port));
  return std::move(*socket);
}

// The socket does not listen, so it does not stop a ulnet node that starts at this moment.
bool may_have_listener(const Nid& local_nid, std::uint16_t port) {
  return !open_bound_socket(local_nid, port);
}

Result<ConnectAttempt> start_connect_attempt(const ProcessId& source, const Nid& peer,
                                             const TcpConfig& config,
                                             const SocketPreparer& prepare) {
  const Nid& local_nid = source.nid;
  const std::uint16_t port = config.port;
  const SocketAddress address(peer, port);
  const std::uint16_t lowest_port =
      source.pid == lustre_pid ? lowest_source_port : lowest_client_port;
  std::uint16_t source_port = highest_source_port;
  for (; source_port >= lowest_port; --source_port) {
    if (source_port == port || is_lnet_port(source_port)) continue;
    auto socket = open_connecting_socket(local_nid, source_port, address, prepare);
    if (socket) return ConnectAttempt{.socket = std::move(*socket), .privileged = true};
    if (socket.error() != EADDRINUSE && socket.error() != EADDRNOTAVAIL) break;
  }
  if (source_port < lowest_port && config.accept == Accept::secure && check_address(local_nid)) {
    return fail(make_port_exhaustion_error(local_nid, peer));
  }
  auto socket = open_connecting_socket(local_nid, 0, address, prepare);
  if (!socket) return fail(make_connect_error(socket.error(), peer, port));
  return ConnectAttempt{.socket = std::move(*socket)};
}

Error make_connect_error(int error_number, const Nid& peer, std::uint16_t port) {
  const std::string endpoint = std::format("{} port {}", address_to_string(peer), port);
  switch (error_number) {
    case ECONNREFUSED:
      return {.code = Errc::no_listener,
              .message =
                  std::format("nothing listens on {}; start LNet or `ulnet serve` on that host, or "
                              "check the port and the firewall",
                              endpoint)};
    case EHOSTUNREACH:
    case EHOSTDOWN:
    case ENETUNREACH:
    case ETIMEDOUT:
    case ENETDOWN:
    case EINVAL:
    case EACCES:  // EACCES and EPERM come from a firewall, not from missing privileges.
    case EPERM:
      return {.code = Errc::unreachable,
              .message = std::format("cannot reach {} ({}); check that the host is up, the route "
                                     "from the local address, and the firewall",
                                     endpoint, describe_errno(error_number))};
    default:
      return {.code = Errc::system,
              .message =
                  std::format("cannot connect to {}: {}", endpoint, describe_errno(error_number))};
  }
}

void disable_nagle(const Descriptor& socket) { set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1); }

// Kernel LNet binds with only SO_REUSEPORT. The listening socket must not set it, or two listeners
// could share a port.
void enable_port_reuse(const Descriptor& connection) {
  set_option(connection, SOL_SOCKET, SO_REUSEPORT, 1);
}

// Linux reuses a port pair in TIME_WAIT only if the connection had timestamps. A negative
// TCP_LINGER2 resets the connection after the peer has acknowledged the FIN, so the peer still
// reads all data and then an orderly end of stream. It also applies if this process is killed.
void avoid_time_wait(const Descriptor& connection) {
  if ((get_tcp_info(connection).tcpi_options & TCPI_OPT_TIMESTAMPS) == 0) {
    set_option(connection, IPPROTO_TCP, TCP_LINGER2, -1);
  }
}

void enable_abortive_close(const Descriptor& socket) {
  const linger zero_linger{.l_onoff = 1, .l_linger = 0};
  setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &zero_linger, sizeof zero_linger);
}

// TCP_USER_TIMEOUT is unsuitable, because it also aborts connections whose window is closed.
SendStatus get_send_status(const Descriptor& socket) {
  const tcp_info info = get_tcp_info(socket);
  const bool segment_ack_overdue =
      info.tcpi_unacked > 0 && info.tcpi_last_ack_recv > info.tcpi_last_data_sent;
  // Probes can be minutes apart, so a single lost probe is not sufficient. `tcpi_probes` also
  // counts attempts to send through an interface that is down.
  return {.outstanding = info.tcpi_unacked > 0 || info.tcpi_notsent_bytes > 0,
          .ack_overdue = segment_ack_overdue || info.tcpi_probes >= 2,
          .time_since_ack = std::chrono::milliseconds(info.tcpi_last_ack_recv)};
}

}  // namespace ulnet::tcp
