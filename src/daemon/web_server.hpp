#pragma once

#include "daemon/daemon.hpp"
#include "daemon/listener.hpp"
#include "daemon/reply_writer.hpp"

namespace ulnet::daemon {

/// Serves /metrics, /healthz and /readyz over HTTP, even while the workers are stalled.
class WebServer {
 public:
  WebServer(Socket listen_socket, Daemon& daemon);

 private:
  struct Response;
  void handle_connection(const Socket& socket, const std::stop_token& closing);
  bool send_response(const Socket& socket, const std::stop_token& closing);
  Response make_response(std::string_view path, ReplyWriter& writer);
  Result<void> check_readiness();

  Daemon& daemon_;
  /// Scrapes queue neither behind control socket clients nor ahead of readiness probes.
  QueryExecutor metrics_executor_{QueryExecutor::Pacing::paced};
  QueryExecutor readiness_executor_;
  ReplySlots metrics_slots_{4};
  Listener listener_;
};

}  // namespace ulnet::daemon
