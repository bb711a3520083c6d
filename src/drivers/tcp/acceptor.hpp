// Listens on one address, reads and validates each incoming connection's request and hello, and
// passes valid connections to an AcceptHandler.
#pragma once

#include <list>
#include <ulnet/callback.hpp>
#include <ulnet/config.hpp>
#include <vector>

#include "drivers/tcp/handshake.hpp"
#include "runtime/log.hpp"
#include "runtime/loop.hpp"
#include "wire/socket_address.hpp"

namespace ulnet::tcp {

class Acceptor final : public runtime::Watcher {
 public:
  /// Receives a connection that requested the NID `local_nid`. The local hello has not been sent
  /// yet.
  using AcceptHandler = Callback<void(const Nid& local_nid, Handshake)>;

  Acceptor(runtime::Loop& loop, runtime::Log& log, const TcpConfig& config,
           std::uint64_t incarnation, runtime::Descriptor listener, AcceptHandler on_accept);

  /// The local NIDs on this address, one per net.
  std::vector<Nid> nids;

 private:
  /// An accepted connection whose hello has not been received yet.
  class PendingConnection final : public runtime::Watcher {
   public:
    PendingConnection(Acceptor& acceptor, runtime::Descriptor socket,
                      const wire::SocketAddress& address);
    void on_ready(std::uint32_t events) override;
    /// Logs `reason` unless it is empty, and destroys this object.
    void close(std::string_view reason);

    /// The position of this object in `pending_connections_`.
    std::list<PendingConnection>::iterator position;

   private:
    /// Passes the socket to `on_accept_` or refuses it. Destroys this object in both cases.
    void handle_hello(const Nid& requested_nid, const Hello& hello);
    void send_refusal(const Nid& local_nid, std::string_view reason);
    void handle_timeout();

    Acceptor& acceptor_;
    runtime::Descriptor socket_;
    wire::SocketAddress address_;
    std::vector<std::byte> request_buffer_;
    std::vector<std::byte> hello_buffer_;
    runtime::Watch watch_;
    runtime::Timer timeout_timer_{
        runtime::Delegate::bind<&PendingConnection::handle_timeout>(this)};
  };

  void on_ready(std::uint32_t events) override;
  void resume_accepting();
  void pause_accepting(std::string_view reason);
  void handle_resource_exhaustion();
  void log_refusal(const wire::SocketAddress& remote_address, std::string_view reason);

  runtime::Loop& loop_;
  runtime::Log& log_;
  const TcpConfig& config_;
  std::uint64_t incarnation_;
  runtime::Descriptor listener_;
  AcceptHandler on_accept_;
  /// In order of arrival.
  std::list<PendingConnection> pending_connections_;
  runtime::Watch watch_;
  runtime::Timer resume_timer_{runtime::Delegate::bind<&Acceptor::resume_accepting>(this)};
};

}  // namespace ulnet::tcp
