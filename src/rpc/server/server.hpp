// The state that the dispatchers of one service share. After start(), only the atomic members and
// `pool` change.
#pragma once

#include <atomic>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <ulnet/rpc/service.hpp>
#include <vector>

#include "rpc/server/target_host.hpp"
#include "rpc/server/thread_pool.hpp"

namespace ulnet::rpc {

class Dispatcher;

class Server : public std::enable_shared_from_this<Server> {
 public:
  Server(const Node& node, ServiceOptions service_options, TargetHost* target_host = nullptr);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  void add_handler(detail::Handler handler);
  /// Also serves the request portal of `protocol`, unless it already does.
  void add_protocol(const Protocol& protocol);
  /// Starts a dispatcher on each worker, or with a `host` on the first.
  Result<void> start();
  /// Closes the dispatchers. Blocks until they have closed, unless called on a worker.
  void stop();

  const ServiceOptions options;
  /// Null for a Service.
  TargetHost* const host;
  /// By opcode.
  boost::unordered_flat_map<std::uint32_t, detail::Handler> handlers;
  /// One for each request portal.
  std::vector<Protocol> protocols;
  std::atomic<std::size_t> export_count{0};
  /// The total size of the requests that are being forwarded between workers.
  std::atomic<std::size_t> forwarded_bytes{0};
  /// By worker index.
  std::vector<std::unique_ptr<Dispatcher>> dispatchers;
  /// Declared after `handlers` and `dispatchers`, so that its threads are joined first.
  ThreadPool pool;

 private:
  /// Returns the reason why the service cannot start, if there is one.
  [[nodiscard]] std::optional<std::string> validate_config() const;
  [[nodiscard]] std::vector<Portal> get_request_portals() const;
  void start_pool();
  void set_portals_lazy(bool is_lazy) const;

  const Node& node_;
  /// An error in add_handler(), which start() reports.
  std::optional<std::string> registration_error_;
};

}  // namespace ulnet::rpc
