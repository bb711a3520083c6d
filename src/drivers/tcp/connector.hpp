// One attempt to open an outgoing connection: connects, sends the connection request and the hello,
// and reads the peer's hello. Kernel LNet rejects a connection by closing it without a reason, so
// this class also infers the cause.
#pragma once

#include <ulnet/config.hpp>
#include <ulnet/operations.hpp>
#include <vector>

#include "drivers/tcp/handshake.hpp"
#include "runtime/loop.hpp"

namespace ulnet::tcp {

class Connector final : public runtime::Watcher {
 public:
  /// Neither callback is invoked from the constructor. `on_complete` may destroy the connector, and
  /// the Handshake that it receives may be a refusal.
  Connector(runtime::Loop& loop, const Hello& local_hello, const TcpConfig& config,
            Duration timeout, runtime::Delegate on_hello_sent, Completion<Handshake> on_complete);

  /// Returns true once the local hello has been written to the socket.
  [[nodiscard]] bool is_hello_sent() const { return hello_sent_; }

 private:
  void start_connect();
  void on_ready(std::uint32_t events) override;
  Result<void> send_hello();
  Result<Handshake> validate_reply();
  [[nodiscard]] Error make_closed_error() const;
  void handle_timeout();
  void complete(Result<Handshake> result);

  Hello local_hello_;
  const TcpConfig& config_;
  Duration timeout_;
  runtime::Delegate on_hello_sent_;
  Completion<Handshake> on_complete_;
  runtime::Descriptor socket_;
  bool privileged_ = false;
  bool hello_sent_ = false;
  std::vector<std::byte> reply_buffer_;
  runtime::Watch watch_;
  runtime::Job start_job_{runtime::Delegate::bind<&Connector::start_connect>(this)};
  runtime::Timer timeout_timer_{runtime::Delegate::bind<&Connector::handle_timeout>(this)};
};

}  // namespace ulnet::tcp
