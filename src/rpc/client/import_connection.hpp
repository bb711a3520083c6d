// The connection of one import: CONNECT with failover, recovery, pings and DISCONNECT. It resumes
// and pauses the import's RequestQueue. Belongs to the import's worker.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stop_token>
#include <string_view>
#include <ulnet/peer_watch.hpp>
#include <ulnet/rpc/client.hpp>
#include <ulnet/task.hpp>
#include <ulnet/timer.hpp>
#include <utility>

#include "rpc/client/import_listener.hpp"
#include "rpc/client/replay_list.hpp"
#include "rpc/client/replayer.hpp"
#include "rpc/client/request_queue.hpp"
#include "rpc/wire/connect.hpp"

namespace ulnet::rpc {

/// Lustre's `lustre_imp_state`. Ordinary requests are sent only in `full`.
enum class ImportState : std::uint8_t {
  idle,           ///< NEW or IDLE: there is no export, and no call has needed one.
  disconnected,   ///< DISCON: the next queued request starts a reconnection.
  connecting,     ///< CONNECTING: a CONNECT is in flight, or waits for its backoff delay.
  evicted,        ///< EVICTED: the target has removed the export; `on_eviction` is running.
  replay,         ///< REPLAY: sends the kept requests to a restarted target.
  replay_locks,   ///< REPLAY_LOCKS: the listener sends its locks.
  replay_wait,    ///< REPLAY_WAIT: waits for the target to finish its recovery.
  recover,        ///< RECOVER: connected, and about to send the queued requests.
  full,           ///< FULL: connected.
  becoming_idle,  ///< The DISCONNECT of disconnect_idle() is in flight.
  closed,         ///< CLOSED: disconnect() has finished.
};

inline Error make_disconnected_error() {
  return {.code = Errc::stopped, .message = "the client has disconnected"};
}

inline Error make_eviction_error() {
  return {.code = Errc::connection_lost,
          .message = "the target has evicted this client",
          .cause = Cause::evicted};
}

class ImportConnection {
 public:
  ImportConnection(Worker& worker, const ClientOptions& options, RequestQueue& queue);

  /// Connects for as long as requests are queued. Does nothing if connecting or closing.
  void start_connecting();
  /// Drops the connection, or cuts the wait for the next CONNECT short.
  void reconnect_now();
  /// Call after ClientOptions::nids has changed.
  void rewind_nids() { nid_index_ = 0; }
  /// Has the target remove the export, unless it is unreachable or requests are kept for replay.
  /// Only pings may be outstanding. Returns true if there is no export afterwards.
  Task<bool> disconnect_idle();
  /// Fails all calls; see ClientRequest::abandon(). Follow it with disconnect().
  void begin_close(Duration grace_period);
  /// Sends DISCONNECT if there is an export. Afterwards no request or task refers to the import.
  Task<Result<void>> disconnect(Duration timeout);

  [[nodiscard]] bool is_closing() const { return close_stop_source_.stop_requested(); }
  [[nodiscard]] bool is_connected() const { return state_ == ImportState::full; }
  [[nodiscard]] bool is_closed() const { return state_ == ImportState::closed; }
  [[nodiscard]] bool is_down() const;
  [[nodiscard]] std::uint64_t get_cookie() const { return connect_request_.cookie; }
  /// `listener` may be null.
  void set_listener(ImportListener* listener) { listener_ = listener; }
  /// The NID of the most recent connection, or the first NID if there has been none.
  [[nodiscard]] const Nid& get_nid() const { return parameters_.nid; }
  [[nodiscard]] const Features& get_features() const { return negotiated_features_; }

  // For ClientRequest.

  void on_reply(const Body& reply, Instant send_time) {
    last_contact_time_ = std::max(last_contact_time_, send_time);
    if (reply.status >= 0) failed_round_count_ = 0;
    replay_list.record_commit(reply.last_committed);
  }
  /// An attempt has failed with `cause`. Ignored if `connection_count` is not the current one.
  void on_connection_lost(std::uint32_t connection_count, Error cause);
  /// Returns the error for a call that timed out in the queue. Its message starts with `prefix`.
  [[nodiscard]] Error make_queue_timeout_error(std::string_view prefix) const;

  ReplayList replay_list;
  Replayer replayer;

 private:
  struct ControlRequest {
    ConnectionParameters connection;
    Method<> method;
    Duration timeout{};
    std::uint32_t flags = 0;
    std::uint32_t op_flags = 0;
  };

  template <class T>
  struct ControlReply {
    Body body;
    std::uint64_t hint = 0;
    T contents;
  };

  /// Whether reconnect() or disconnect_idle() is running.
  [[nodiscard]] bool is_in_transition() const;
  void end_transition(ImportState next_state);
  [[nodiscard]] bool is_connect(const ClientRequest& request) const {
    return request.get_opcode() == options_.protocol.connect_opcode;
  }
  void set_state(ImportState next_state);

  Task<> reconnect();
  Task<> back_off();
  Task<Result<void>> try_each_nid(Duration timeout);
  Task<Result<void>> connect_to(Nid nid, Duration timeout);
  [[nodiscard]] ConnectRequest prepare_connect_request();
  Task<Result<void>> adopt_connection(Nid nid, ControlReply<Features> reply);
  Task<Result<void>> run_recovery();
  Task<Result<void>> run_recovery_step();
  void handle_eviction();
  Task<Result<void>> send_disconnect(Duration timeout);
  template <class Reply, class Request>
  auto send_control_request(const ControlRequest& control, const Request& contents);
  void watch_server(const Nid& nid);
  void on_peer_lost(const Error& cause);
  void on_ping_timer();
  void send_ping();

  Worker& worker_;
  const ClientOptions& options_;
  RequestQueue& queue_;
  const ConnectRequest connect_request_;

  ImportListener* listener_ = nullptr;

  ImportState state_ = ImportState::idle;
  /// Where recovery continues if the connection breaks. A server asserts if it goes back a step.
  ImportState recovery_step_ = ImportState::replay_wait;
  /// Of the most recent connection.
  ConnectionParameters parameters_;
  Features negotiated_features_;
  /// The number of CONNECT requests sent.
  std::uint32_t connection_count_ = 0;
  std::size_t nid_index_ = 0;
  /// Rounds over the NIDs since a call last succeeded. Sets the backoff delay.
  unsigned failed_round_count_ = 0;
  /// Why there is no connection. Empty in `full`, and before the first failure.
  std::optional<Error> last_connect_error_;
  /// When reconnect() last ended without a connection.
  Instant last_failure_time_;

  Timer ping_timer_{worker_, [this] { on_ping_timer(); }};
  /// The send time of the latest request that got a reply. The target evicts a client that sends
  /// nothing, even while replies to its earlier requests keep arriving.
  Instant last_contact_time_;

  /// The destination of the latest CONNECT.
  Nid watched_nid_;
  PeerWatch peer_watch_;

  /// Stopped by begin_close().
  std::stop_source close_stop_source_;
  /// Stopped when the timeout of disconnect() expires. Cancels control requests.
  std::stop_source control_stop_source_;
  /// Ends the current backoff delay.
  std::stop_source backoff_stop_source_{std::nostopstate};
  /// Set while disconnect() waits for is_in_transition() to become false.
  Completion<void> on_transition_finished_;
};

template <class Reply, class Request>
auto ImportConnection::send_control_request(const ControlRequest& control,
                                            const Request& contents) {
  using Value = ControlReply<Reply>;
  return pending<Value>([this, control, contents](Completion<Value> on_complete) {
    ClientRequest& request = queue_.create_request();
    request.message.write(Contents(contents));
    const std::stop_token stop = control_stop_source_.get_token();
    request.begin(
        RequestType::control, control.method, {.timeout = control.timeout, .stop = &stop},
        [&request, on_complete = std::move(on_complete)](const Result<Received>& reply) mutable {
          on_complete(reply.and_then(detail::decode<Reply>).transform([&](const Reply& decoded) {
            return Value{.body = request.get_reply_body(),
                         .hint = request.get_reply_hint(),
                         .contents = decoded};
          }));
        });
    request.flags = control.flags;
    request.op_flags = control.op_flags;
    request.send(control.connection);
  });
}

}  // namespace ulnet::rpc
