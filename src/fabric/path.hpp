// The fabric's state for one pair of local interface and next hop. It queues outgoing messages for
// credits and validates incoming headers.
//
// Small messages and bulk data have separate credits and queues, so neither can starve the other.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "base/list.hpp"
#include "fabric/driver.hpp"
#include "fabric/selected_path.hpp"

namespace ulnet::fabric {

class LocalNi;
class DelayedMessage;

class Path : public LinkContext, public base::Hook<> {
 public:
  Path(LocalNi& parent_ni, const ProcessId& next_hop);
  ~Path();

  void send(OutgoingMessage& message);
  /// Finalizes `message` with `error` from a job. Every send failure takes this route, so that a
  /// resend never re-enters the fabric or a link.
  void defer_failure(OutgoingMessage& message, const Error& error);
  /// Passes as many queued messages to the link as the credits allow. Returns false if it passed
  /// none.
  bool send_queued();

  // The implementation of LinkContext.

  ReceiveAction receive_header(const ReceivedHeader& received);
  void complete_send(OutgoingMessage& message, const Error* error);
  void skip_send(OutgoingMessage& message);
  void fail_link(const Error& error);
  [[nodiscard]] bool has_alternate_path() const;

  // Calls from the rest of the fabric.

  /// Returns true if a message was received since the path was created or last marked down.
  [[nodiscard]] bool has_received() const { return has_received_; }
  void mark_down() { has_received_ = false; }
  [[nodiscard]] ProcessId get_peer_id() const { return {peer, peer_pid}; }
  [[nodiscard]] PathStatus get_status() const;
  void reset_counters() { sent_count_ = received_count_ = 0; }

  [[nodiscard]] Link& get_link() const { return *link_; }
  /// Returns true if neither the path nor its link holds a message, and no Reference exists.
  [[nodiscard]] bool is_idle() const {
    return get_credits_in_use() == 0 && queued_count_ == 0 && failures_.empty() &&
           reference_count_ == 0 && return_paths_ != ReturnPaths::opening;
  }

  /// Prevents eviction of a path.
  class Reference : base::Immovable {
   public:
    explicit Reference(Path& path) : path_(&path) { ++path_->reference_count_; }
    ~Reference() { --path_->reference_count_; }
    Path& operator*() const { return *path_; }
    Path* operator->() const { return path_; }

   private:
    Path* path_;
  };

  /// Resources held by this peer's requests. Target maintains and limits them.
  struct TargetLoad {
    std::size_t response_count = 0;
    std::size_t remote_event_count = 0;
    base::List<DelayedMessage> throttled;
  };

  LocalNi& local_ni;
  TargetLoad target_load;

 private:
  /// Consecutive messages that failed with the same error.
  struct Failure {
    Error error;
    OutgoingList messages;
  };

  struct TrafficClass {
    std::size_t credits_in_use = 0;
    OutgoingList queue;
  };

  /// The progress of open_return_paths(), which a client runs before its first request.
  enum class ReturnPaths : std::uint8_t { closed, opening, open };

  void hold_until_reachable(OutgoingMessage& message);
  void send_or_enqueue(OutgoingMessage& message);
  void fail_unanswered(const PathKey& path_key, const Error& error);
  TrafficClass& get_traffic_class(const OutgoingMessage& message);
  /// Returns the count of the busier traffic class.
  [[nodiscard]] std::size_t get_credits_in_use() const {
    return std::ranges::max_element(classes_, {}, &TrafficClass::credits_in_use)->credits_in_use;
  }
  [[nodiscard]] PathKey get_key() const;
  bool check_source(const Nid& source, bool is_local_destination);
  bool try_acquire_credits(TrafficClass& traffic_class);
  void release_credits(const OutgoingMessage& message);
  void finalize_failures();
  void purge_revoked();

  std::size_t peer_credits_;
  /// Small messages, then bulk data.
  std::array<TrafficClass, 2> classes_;
  std::size_t queued_count_ = 0;
  std::size_t purge_threshold_ = 0;
  std::size_t reference_count_ = 0;
  std::uint64_t sent_count_ = 0;
  std::uint64_t received_count_ = 0;

  bool has_received_ = false;
  ReturnPaths return_paths_;
  OutgoingList held_messages_;
  Instant next_drop_log_time_;
  std::vector<Failure> failures_;
  runtime::Job failure_job_{runtime::Delegate::bind<&Path::finalize_failures>(this)};
  runtime::Job send_job_{runtime::Delegate::bind<&Path::send_queued>(this)};
  std::unique_ptr<Link> link_;
};

}  // namespace ulnet::fabric
