#include "drivers/tcp/connector.hpp"

#include <sys/socket.h>

#include <ulnet/format.hpp>
#include <utility>

#include "base/text.hpp"
#include "drivers/tcp/socket.hpp"

namespace ulnet::tcp {

Connector::Connector(runtime::Loop& loop, const Hello& local_hello, const TcpConfig& config,
                     Duration timeout, runtime::Delegate on_hello_sent,
                     Completion<Handshake> on_complete)
    : local_hello_(local_hello),
      config_(config),
      timeout_(timeout),
      on_hello_sent_(on_hello_sent),
      on_complete_(std::move(on_complete)),
      watch_(loop, *this) {
  loop.defer(start_job_);
  loop.arm(timeout_timer_, timeout);
}

void Connector::start_connect() {
  auto attempt = start_connect_attempt(local_hello_.source, local_hello_.destination.nid, config_);
  if (!attempt) {
    complete(fail(std::move(attempt.error())));
    return;
  }
  socket_ = std::move(attempt->socket);
  privileged_ = attempt->privileged;
  if (!watch_.set(socket_.get(), EPOLLOUT)) {
    complete(fail(make_connect_error(errno, local_hello_.destination.nid, config_.port)));
  }
}

void Connector::on_ready(std::uint32_t /*events*/) {
  if (!hello_sent_) {
    if (auto result = send_hello(); !result) complete(fail(std::move(result.error())));
    return;
  }
  const ReadStatus status = read_handshake(socket_, reply_buffer_, get_hello_bytes);
  if (status != ReadStatus::incomplete) {
    complete(status == ReadStatus::complete ? validate_reply() : fail(make_closed_error()));
  }
}

Result<void> Connector::send_hello() {
  int error_number = 0;
  socklen_t size = sizeof error_number;
  getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error_number, &size);
  if (error_number == ECONNRESET || error_number == EPIPE) return fail(make_closed_error());
  if (error_number != 0) {
    return fail(make_connect_error(error_number, local_hello_.destination.nid, config_.port));
  }

  if (privileged_) avoid_time_wait(socket_);
  std::vector<std::byte> bytes = encode_request(local_hello_.destination.nid);
  bytes.append_range(encode_hello(local_hello_));
  if (!send_handshake(socket_, bytes)) return fail(make_closed_error());
  watch_.set(socket_.get(), EPOLLIN);
  hello_sent_ = true;
  on_hello_sent_();
  return {};
}

Error Connector::make_closed_error() const {
  if (!reply_buffer_.empty()) {
    return {.code = Errc::protocol,
            .message = std::format("peer closed the connection after {} bytes of its hello",
                                   reply_buffer_.size())};
  }
  if (privileged_) {
    return {.code = Errc::wrong_nid,
            .message =
                "wrong NID or net: peer closed the connection after the request for this NID; "
                "compare the net name and number with `lctl list_nids` on the peer, or run "
                "`ulnet doctor` to check for NAT",
            .cause = Cause::wrong_nid_or_source_port};
  }
  return {.code = Errc::source_port_refused,
          .message =
              "source port refused: peer closed the connection, and this process cannot bind a "
              "source port below 1024; run as root, grant CAP_NET_BIND_SERVICE, or set accept=all "
              "on the peer"};
}

Result<Handshake> Connector::validate_reply() {
  const auto peer_hello = decode_hello(reply_buffer_);
  if (!peer_hello) {
    return fail(Errc::protocol, std::format("invalid hello from port {}: {}", config_.port,
                                            peer_hello.error().message));
  }
  const Nid& requested_nid = local_hello_.destination.nid;
  if (!peer_hello->source.nid.is_any() && peer_hello->source.nid != requested_nid) {
    return fail(Errc::wrong_nid, std::format("wrong NID or net: the NID at that address is {}",
                                             peer_hello->source.nid));
  }
  if (!is_version_supported(peer_hello->version, requested_nid)) {
    return fail(Errc::protocol, std::format("peer uses socklnd version {}, expected version {}",
                                            peer_hello->version, get_hello_version(requested_nid)));
  }
  if (peer_hello->source.nid != requested_nid ||
      (peer_hello->type != ConnectionType::refusal &&
       peer_hello->type != invert_type(local_hello_.type))) {
    return fail(
        Errc::protocol,
        std::format("hello reply has NID {} and connection type {}, expected {} and type {}",
                    peer_hello->source.nid, std::to_underlying(peer_hello->type), requested_nid,
                    std::to_underlying(invert_type(local_hello_.type))));
  }
  watch_.stop();
  return Handshake{
      .socket = std::move(socket_), .peer_hello = *peer_hello, .privileged = privileged_};
}

void Connector::handle_timeout() {
  if (!hello_sent_) {
    complete(fail(make_connect_error(ETIMEDOUT, local_hello_.destination.nid, config_.port)));
    return;
  }
  complete(fail({.code = Errc::timed_out,
                 .message = std::format("handshake timed out after {:.3g} s on port {}: the port "
                                        "is open, but the peer sent no hello",
                                        base::to_seconds(timeout_), config_.port),
                 .cause = Cause::no_handshake_response}));
}

void Connector::complete(Result<Handshake> result) {
  std::exchange(on_complete_, {})(std::move(result));
}

}  // namespace ulnet::tcp
