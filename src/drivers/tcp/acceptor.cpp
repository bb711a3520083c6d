#include "drivers/tcp/acceptor.hpp"

#include <algorithm>
#include <ulnet/format.hpp>
#include <utility>

#include "base/text.hpp"
#include "drivers/tcp/socket.hpp"

namespace ulnet::tcp {
namespace {

/// The same as kernel LNet's `accept_timeout`.
constexpr Duration hello_timeout = std::chrono::seconds(5);
/// A correct peer sends its hello immediately, so the oldest pending connection is closed at this
/// limit.
constexpr std::size_t max_pending_connections = 512;
constexpr std::size_t max_accepts_per_iteration = 32;
constexpr Duration accept_retry_delay = std::chrono::milliseconds(100);

}  // namespace

Acceptor::Acceptor(runtime::Loop& loop, runtime::Log& log, const TcpConfig& config,
                   std::uint64_t incarnation, runtime::Descriptor listener, AcceptHandler on_accept)
    : loop_(loop),
      log_(log),
      config_(config),
      incarnation_(incarnation),
      listener_(std::move(listener)),
      on_accept_(std::move(on_accept)),
      watch_(loop, *this) {
  resume_accepting();
}

void Acceptor::resume_accepting() {
  if (!watch_.set(listener_.get(), EPOLLIN)) {
    pause_accepting("cannot add the listening socket to epoll: " + runtime::describe_errno());
  }
}

void Acceptor::pause_accepting(std::string_view reason) {
  log_.warning(reason);
  watch_.stop();
  loop_.arm(resume_timer_, accept_retry_delay);
}

void Acceptor::handle_resource_exhaustion() {
  const std::string reason = "cannot accept a connection: " + runtime::describe_errno();
  if (pending_connections_.empty()) {
    pause_accepting(reason);  // The listener stays readable, so the loop would spin.
  } else {
    pending_connections_.front().close(reason);
  }
}

void Acceptor::on_ready(std::uint32_t /*events*/) {
  for (std::size_t count = 0; count < max_accepts_per_iteration; ++count) {
    wire::SocketAddress address;
    runtime::Descriptor socket(accept4(listener_.get(), address.get(), address.get_size_pointer(),
                                       SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (socket) enable_port_reuse(socket);
    if (socket && config_.accept == Accept::secure && !is_privileged(address.port())) {
      log_refusal(address, "source port is above 1023, and accept is not set to all");
    } else if (socket) {
      if (pending_connections_.size() == max_pending_connections) {
        pending_connections_.front().close(
            std::format("no hello received, and the limit of {} pending connections is reached",
                        max_pending_connections));
      }
      const auto connection = pending_connections_.emplace(pending_connections_.end(), *this,
                                                           std::move(socket), address);
      connection->position = connection;
      connection->on_ready(EPOLLIN);
    } else if (errno == EAGAIN) {
      return;
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
      // accept4() returns these errors even if the backlog is empty. Only the first call follows an
      // epoll event, which proves that it is not.
      if (count == 0) handle_resource_exhaustion();
      return;
    }
  }
}

void Acceptor::log_refusal(const wire::SocketAddress& remote_address, std::string_view reason) {
  log_.warning(std::format("refused {} port {}: {}",
                           address_to_string(remote_address.to_nid({.type = NetType::tcp})),
                           remote_address.port(), reason));
}

Acceptor::PendingConnection::PendingConnection(Acceptor& acceptor, runtime::Descriptor socket,
                                               const wire::SocketAddress& address)
    : acceptor_(acceptor),
      socket_(std::move(socket)),
      address_(address),
      watch_(acceptor.loop_, *this) {
  acceptor.loop_.arm(timeout_timer_, hello_timeout);
}

void Acceptor::PendingConnection::close(std::string_view reason) {
  if (!reason.empty()) acceptor_.log_refusal(address_, reason);
  acceptor_.pending_connections_.erase(position);
}

void Acceptor::PendingConnection::handle_timeout() {
  close(std::format("no hello received in {:.3g} s", base::to_seconds(hello_timeout)));
}

void Acceptor::PendingConnection::on_ready(std::uint32_t /*events*/) {
  ReadStatus status = read_handshake(socket_, request_buffer_, get_request_bytes);
  if (status == ReadStatus::complete) {
    const auto requested_nid = decode_request(request_buffer_);
    if (!requested_nid) return close(requested_nid.error().message);
    if (requested_nid->is_any()) {
      send_handshake(socket_, encode_version_reply());
      return close("connection request has an unsupported version");
    }
    status = read_handshake(socket_, hello_buffer_, get_hello_bytes);
    if (status == ReadStatus::complete) {
      const auto hello = decode_hello(hello_buffer_);
      return hello ? handle_hello(*requested_nid, *hello) : close(hello.error().message);
    }
  }
  if (status == ReadStatus::closed) {
    return close(request_buffer_.empty() ? ""
                                         : "peer closed the connection before sending a hello");
  }
  if (!watch_.set(socket_.get(), EPOLLIN)) {
    close("cannot add the socket to epoll: " + runtime::describe_errno());
  }
}

void Acceptor::PendingConnection::handle_hello(const Nid& requested_nid, const Hello& hello) {
  const std::vector<Nid>& local_nids = acceptor_.nids;
  const bool privileged = is_privileged(address_.port());
  const Nid& source_nid = hello.source.nid;

  if (!std::ranges::contains(local_nids, requested_nid)) {
    const std::string reason = std::format("peer requested NID {}, but this address has {}",
                                           requested_nid, base::join(local_nids, ", "));
    // An unprivileged peer is not kernel LNet. It would report a close without a reply as a refused
    // source port.
    return privileged ? close(reason) : send_refusal(local_nids.front(), reason);
  }
  if (!is_version_supported(hello.version, requested_nid)) {
    return send_refusal(requested_nid,
                        std::format("peer uses unsupported socklnd version {}", hello.version));
  }
  if (hello.type > ConnectionType::bulk_out) {
    return close(
        std::format("hello has unknown connection type {}", std::to_underlying(hello.type)));
  }
  // Only a privileged peer is trusted to use a NID that differs from its IP address.
  if (source_nid.net() != requested_nid.net() ||
      source_nid.address_bytes() != requested_nid.address_bytes() ||
      hello.source == ProcessId(requested_nid) || hello.source.pid == any_pid ||
      (!privileged && source_nid != address_.to_nid(requested_nid.net()))) {
    return close(
        std::format("hello source NID {} is invalid for a connection from this address to {}",
                    source_nid, requested_nid));
  }

  watch_.stop();
  acceptor_.on_accept_(
      requested_nid, {.socket = std::move(socket_), .peer_hello = hello, .privileged = privileged});
  close({});
}

void Acceptor::PendingConnection::send_refusal(const Nid& local_nid, std::string_view reason) {
  send_handshake(socket_, encode_hello({.version = get_hello_version(local_nid),
                                        .source = local_nid,
                                        .destination = {local_nid, 0},
                                        .incarnation = acceptor_.incarnation_,
                                        .type = ConnectionType::refusal}));
  close(reason);
}

}  // namespace ulnet::tcp
