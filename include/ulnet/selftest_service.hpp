// The LNet selftest service, which makes a node a test node for the kernel's `lst` or a
// selftest::Console.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <ulnet/config.hpp>
#include <ulnet/node.hpp>
#include <ulnet/time.hpp>

namespace ulnet::selftest {

struct ServiceOptions {
  /// The memory limit for all tests and their buffers. A test that would exceed it is rejected with
  /// ENOMEM, and a checked write is queued until memory is available.
  std::size_t memory_bytes = std::size_t{1} << 30U;
  /// A session expires after this long without a request from a console.
  Duration session_timeout = std::chrono::seconds(100);
  /// The timeout of each test RPC.
  Duration rpc_timeout = std::chrono::seconds(64);
  /// Receives a line for each session change, each rejection, and the first failure of each test.
  LogHandler log{};
};

/// Serves portals 50 and 51 until destroyed. Selftest has no authentication: any peer can make the
/// node send to any other. Construct and destroy it on a thread that is not a worker. The node must
/// outlive it.
class Service {
 public:
  explicit Service(const Node& node, ServiceOptions options = {});
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  Service(Service&&) = delete;
  Service& operator=(Service&&) = delete;
  /// Ends the session and aborts its RPCs.
  ~Service();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace ulnet::selftest
