// A model of an MDT's transactions and recovery, for one client. It fails the test on any request
// that a real server would refuse or assert on. Unlike memfs, it loses uncommitted work in a crash.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/request_buffer_pool.hpp"
#include "rpc/wire/connect.hpp"
#include "rpc/wire/message.hpp"
#include "simulation/host.hpp"

namespace ulnet::simulation::recovery {

struct Operation {
  std::uint64_t id = 0;
  /// In a close, and in the replay of an open, the handle from the open's last reply.
  std::uint64_t handle = 0;
  auto fields() { return std::tie(id, handle); }
};

/// The reply is the handle for `open`, and otherwise the request's `id`.
using Method = rpc::Method<Operation, std::uint64_t>;
inline constexpr Method modify{.opcode = 1};
inline constexpr Method open{.opcode = 2};
inline constexpr Method close{.opcode = 3};
inline constexpr Method enqueue{.opcode = 4};
/// The reply's status is `id`.
inline constexpr Method query{.opcode = 5};
/// The data is one byte.
inline constexpr Method read{.opcode = 7, .bulk = rpc::Bulk::to_client};
inline constexpr Method urgent_query{.opcode = 6, .urgent = true};

class ModelTarget : base::Immovable {
 public:
  static constexpr std::uint16_t max_modifying_rpcs = 3;

  struct Request {
    Remote reply_address;
    rpc::Body body;
    Operation operation;
  };
  struct Transaction {
    rpc::Xid xid = 0;
    std::uint32_t opcode = 0;
    std::uint64_t id = 0;
  };

  explicit ModelTarget(Host& host);
  ~ModelTarget() {
    run_on_worker(worker_, [this] { buffers_.reset(); });
  }

  void commit() { last_committed_ = last_transno_; }
  /// Loses the uncommitted transactions, the open handles and the locks, and awaits their replay.
  void restart();
  void evict();
  /// Handles the requests that `holds_requests` has held.
  void release_requests();
  [[nodiscard]] bool has_export() const { return handle_ != 0; }
  [[nodiscard]] bool is_recovering() const { return step_ != Step::done; }

  /// While set, requests other than CONNECT, DISCONNECT and pings wait in `held_requests`.
  bool holds_requests = false;
  std::vector<Request> held_requests;
  /// The next request with exactly these flags runs, but gets no reply.
  std::optional<std::uint32_t> drop_reply_to_flags;
  /// The errno with which CONNECT fails, for a client with and without RDONLY.
  int reader_error = 0;
  int writer_error = 0;

  /// All requests of the current connection but CONNECT, in order of arrival.
  std::vector<rpc::Body> log;
  rpc::ConnectRequest last_connect;
  std::string last_job_id;
  std::map<rpc::Transno, Transaction> transactions;
  /// By the `id` of the open.
  std::map<std::uint64_t, std::uint64_t> open_handles;
  std::set<std::uint64_t> locks;

 private:
  enum class Step : std::uint8_t { requests, locks, done };

  void on_request(const Event& event, rpc::Bytes bytes);
  void handle_connect(const Request& request, const rpc::ConnectRequest& connect);
  void check_request(const Request& request);
  void execute(const Request& request);
  void execute_transaction(const Request& request);
  template <class T>
  void send_reply(const Request& request, rpc::Body body, const T& contents);

  Worker& worker_;
  std::optional<base::RequestBufferPool> buffers_;

  std::uint64_t next_handle_ = 1;
  /// 0 if the client has not connected since the start or its eviction.
  std::uint64_t handle_ = 0;
  std::uint32_t connection_count_ = 0;
  rpc::Xid last_xid_ = 0;
  Step step_ = Step::done;
  rpc::Transno last_transno_ = 0;
  rpc::Transno last_committed_ = 0;
  rpc::Transno last_replayed_ = 0;
};

}  // namespace ulnet::simulation::recovery
