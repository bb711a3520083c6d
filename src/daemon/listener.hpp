#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "base/immovable.hpp"
#include "daemon/socket.hpp"

namespace ulnet::daemon {

/// Serves each connection on its own thread, so that no client blocks another. At the connection
/// limit the oldest connection is evicted, so that idle clients cannot block a health probe.
class Listener : base::Immovable {
 public:
  /// The token is stopped when the connection is evicted or the listener is destroyed. The handler
  /// must then return soon. If the handler throws, only its connection is closed.
  using ConnectionHandler = std::function<void(const Socket&, const std::stop_token&)>;
  /// Returns true for clients that are exempt from the connection limit and from eviction.
  using TrustPredicate = std::function<bool(const Socket&)>;

  Listener(Socket listen_socket, ConnectionHandler handler, TrustPredicate trust_predicate = {});
  /// Stops each connection's token, shuts down its input, and waits for its handler to return.
  ~Listener();

  /// Treats the connection of `socket` as trusted from now on. Call it from its handler.
  void exempt_from_eviction(const Socket& socket);

 private:
  struct Connection {
    Socket socket;
    bool is_trusted = false;
    std::stop_source closing{};
  };

  void run_accept_loop(const std::stop_token& stop);
  void add_connection(Socket socket);
  bool reserve_untrusted_slot();
  void serve_connection(std::list<Connection>::iterator connection);

  Socket listen_socket_;
  ConnectionHandler handler_;
  TrustPredicate trust_predicate_;
  std::mutex mutex_;
  std::condition_variable connection_closed_;
  /// Ordered oldest first.
  std::list<Connection> connections_;
  std::jthread accept_thread_;
};

}  // namespace ulnet::daemon
