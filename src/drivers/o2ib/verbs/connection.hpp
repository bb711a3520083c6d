// One reliable connection. After the CM handshake, it passes completions to its Session and posts
// the Session's work requests.
#pragma once

#include <memory>
#include <optional>

#include "drivers/o2ib/session.hpp"
#include "drivers/o2ib/verbs/connection_manager.hpp"
#include "drivers/o2ib/verbs/queue_pair.hpp"
#include "fabric/driver.hpp"

namespace ulnet::o2ib {

class Connection final : private CmHandler,
                         private Session::Owner,
                         private Domain::CompletionHandler,
                         private runtime::Poller {
 public:
  class Owner : public base::Polymorphic {
   public:
    /// Called when the handshake advances, or the connection opens or closes. The owner must not
    /// destroy the connection inside this call.
    virtual void on_state_change() = 0;
  };

  Connection(Connection::Owner& owner, fabric::LinkContext& context, ConnectionManager& manager,
             const ConnectionSetup& setup);
  ~Connection() override;

  /// `connection_index` distinguishes connections to one peer that are started together.
  void connect(std::size_t connection_index);
  void accept(CmId request_id);

  /// Returns true if this side sent the connection request.
  [[nodiscard]] bool is_active_side() const { return is_active_side_; }
  [[nodiscard]] bool is_open() const { return state_ == State::open && !queue_pair_->is_halted(); }
  /// Returns true if the connection is open or was open.
  [[nodiscard]] bool has_session() const { return session_.has_value(); }
  [[nodiscard]] bool is_connecting() const { return state_ < State::open; }
  [[nodiscard]] bool is_resolving() const { return state_ < State::handshaking; }
  /// After a rejection, the result has the parameters for the next attempt.
  [[nodiscard]] const ConnectionSetup& get_setup() const { return setup_; }
  /// Set once the connection has closed.
  [[nodiscard]] const std::optional<ConnectionFailure>& get_failure() const { return failure_; }

  /// Requires has_session().
  [[nodiscard]] Session& get_session() { return session_.value(); }
  /// Ensures that a completion will confirm the delivery of all sent messages. Returns true while
  /// that completion is pending.
  bool request_delivery_confirmation();

  /// Halts the queue pair. Does nothing if the connection is already closed.
  void close(ConnectionFailure failure);
  void close(Error error) { close(ConnectionFailure{.error = std::move(error)}); }
  /// Delivers the messages that arrived before the connection closed.
  void drain();

 private:
  enum class State : std::uint8_t { resolving_address, resolving_route, handshaking, open, closed };

  // handshake.cpp
  void on_event(CmEvent event) override;
  Result<void> advance_handshake(const CmEvent& event);
  Result<void> bind_source(std::size_t connection_index);
  void start_handshake();
  Result<void> send_handshake();
  void abort_handshake(Error error);
  Result<void> on_established(const CmEvent& event);
  ConnectionFailure classify_event(const CmEvent& event);
  void open_session();
  void on_connect_timeout();

  fabric::ReceiveAction on_header(const fabric::ReceivedHeader& received) override {
    return context_.on_header(received);
  }
  void on_send_complete(fabric::OutgoingMessage& message, const Error* error) override;
  void on_send_skipped(fabric::OutgoingMessage& message) override {
    context_.on_send_skipped(message);
  }
  void schedule_flush() override { loop_.defer_to_end_of_turn(flush_job_); }
  [[nodiscard]] Instant now() const override { return loop_.now(); }

  void on_completion_event() override;
  bool poll() override;
  bool prepare_to_sleep() override;
  bool process_completions();
  void receive(std::span<const std::byte> message);
  void check_halted(const ibv_wc* failed_completion);
  void flush();
  void check_health();
  void schedule_check();

  Connection::Owner& owner_;
  fabric::LinkContext& context_;
  ConnectionManager& manager_;
  runtime::Loop& loop_;
  const O2ibConfig& config_;
  ConnectionSetup setup_;
  Duration connect_timeout_;
  State state_ = State::resolving_address;
  bool is_active_side_ = false;
  bool has_privileged_port_ = false;
  bool armed_ = false;
  Instant last_busy_;
  Instant last_message_;
  /// The idle time after which a rail that has an alternative is probed. It doubles until the next
  /// message.
  Duration probe_interval_ = config_.keepalive;
  std::optional<MemlockPriority> memlock_priority_;
  unsigned handshake_attempt_count_ = 0;
  std::optional<ConnectionFailure> failure_;

  // Each depends on the previous member, so the order matters for destruction.
  CmId id_;
  std::unique_ptr<QueuePair> queue_pair_;
  std::optional<Session> session_;

  runtime::Job flush_job_{runtime::Delegate::bind<&Connection::flush>(this)};
  runtime::Timer connect_timer_{runtime::Delegate::bind<&Connection::on_connect_timeout>(this)};
  runtime::Timer handshake_retry_timer_{
      runtime::Delegate::bind<&Connection::start_handshake>(this)};
  runtime::Timer health_timer_{runtime::Delegate::bind<&Connection::check_health>(this)};
  runtime::Timer flush_timer_{runtime::Delegate::bind<&Connection::flush>(this)};
};

/// Rejects a connection request, and destroys its ID.
void reject_request(CmId request_id, const Rejection& rejection);

}  // namespace ulnet::o2ib
