// The server role of a test.
#pragma once

#include <bit>
#include <cstddef>
#include <deque>
#include <span>
#include <stop_token>

#include "base/object_cache.hpp"
#include "selftest/request_receiver.hpp"
#include "selftest/resources.hpp"

namespace ulnet::selftest {

/// Serves the ping and brw RPCs that arrive on one worker, and must be used only on that worker.
/// Like a kernel node, it does not require a session.
class TestServer {
 public:
  /// The limit of concurrent RPCs; further requests are dropped.
  static constexpr std::size_t max_rpcs = 65536;

  TestServer(Resources& resources, Worker& worker);

  /// Cancels the RPCs in progress.
  void abort();
  /// Stops receiving requests. Destroy the object only once is_idle().
  void close();
  [[nodiscard]] bool is_idle() const { return rpc_cache_.get_in_use_count() == 0; }

 private:
  struct ServerRpc {
    ReplyAddress reply_address;
    std::uint64_t reply_id = 0;
    std::uint64_t bulk_id = 0;
    Features features = 0;
    std::endian order = std::endian::little;
    Workload transfer;
    /// The memory for a checked write.
    base::MemoryBudget::Reservation reservation;
    PooledBuffer bulk_buffer;
    Message reply{};
  };

  bool dispatch_request(const ReceivedRequest& incoming);
  template <class Request>
  ServerRpc* accept_request(const ReceivedRequest& incoming, const Received<Request>& request);
  void start_bulk(ServerRpc& rpc, const Brw& request);
  void start_bulk_get(ServerRpc& rpc, std::span<std::byte> destination);
  void start_queued_writes();
  void on_bulk_completed(ServerRpc& rpc, const Result<Transferred>& result);
  template <class Request>
  void send_reply(ServerRpc& rpc, const Request::Reply& body);
  void release_rpc(ServerRpc& rpc, bool is_reply_sent);

  Resources& resources_;
  Worker& worker_;
  WorkerState& worker_state_;
  std::stop_source abort_source_;
  std::stop_token abort_token_ = abort_source_.get_token();
  base::ObjectCache<ServerRpc> rpc_cache_{max_rpcs};
  /// Checked writes that are waiting for memory.
  std::deque<ServerRpc*> queued_writes_;
  std::size_t bulk_buffer_count_ = 0;
  RequestReceiver receiver_;
};

}  // namespace ulnet::selftest
