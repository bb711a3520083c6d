// Before kernel LNet sends a request or an RPC reply to a NID, it pings PID 12345 there. If that
// fails, it closes the connections of every process on the NID. So while a NID has no owner, one of
// the clients that are connected to a peer also connects to it as PID 12345.
//
// That client is the leader: the one that has bound an abstract socket name. It listens once it is
// connected. The followers wait in its backlog, so its exit wakes them. As a heartbeat, it closes
// the backlog's connections periodically. The followers of a stopped leader elect another under the
// next name, and its different incarnation makes the peer close the old connections.
#pragma once

#include <memory>
#include <span>

#include "drivers/tcp/link.hpp"

namespace ulnet::tcp {

/// One client's part in answering one peer as PID 12345.
class Responder final : public runtime::Watcher {
 public:
  static constexpr Duration owner_check_interval = std::chrono::milliseconds(100);

  /// Calls `on_ready` when some process answers the peer, or the attempt has failed. It is never
  /// called from the constructor, and may be called again.
  Responder(fabric::LinkContext& context, std::span<std::byte> scratch, std::uint64_t incarnation,
            runtime::Delegate on_ready);
  ~Responder() override;

  [[nodiscard]] bool is_lingering() const;

 private:
  class LeaderLink;
  enum class State : std::uint8_t { electing, leader, follower, owner_present };

  void restart_election();
  void elect();
  void become_leader();
  /// Returns false, and sets errno, if no trusted leader listens under the current name.
  bool try_follow();
  void resign();

  void on_leader_ready();
  void on_leader_failure();
  /// Called when the leader has closed this follower's connection.
  void on_ready(std::uint32_t events) override;
  void check_state();
  void send_heartbeat();
  [[nodiscard]] std::string make_name() const;

  fabric::LinkContext& context_;
  runtime::Loop& loop_;
  std::span<std::byte> scratch_;
  runtime::Delegate on_ready_;

  State state_ = State::electing;
  /// Selects the name. A name is skipped if its holder is stopped or belongs to another user.
  unsigned slot_ = 0;
  /// Elections after the first start from the host's, so that two leaders do not keep evicting each
  /// other.
  std::uint64_t incarnation_;
  unsigned failure_count_ = 0;
  /// The time of the last heartbeat, or at which the election for `slot_` began.
  Instant last_event_time_;
  /// The leader's name, or a follower's connection to it.
  runtime::Descriptor socket_;
  runtime::Watch watch_;
  std::unique_ptr<LeaderLink> link_;
  runtime::Job elect_job_{runtime::Delegate::bind<&Responder::elect>(this)};
  runtime::Timer elect_timer_{runtime::Delegate::bind<&Responder::elect>(this)};
  runtime::Timer restart_timer_{runtime::Delegate::bind<&Responder::restart_election>(this)};
  runtime::Timer check_timer_{runtime::Delegate::bind<&Responder::check_state>(this)};
};

}  // namespace ulnet::tcp
