// All connections between one local NID and one process of a peer NID.
//
// The first message opens a control connection, which can carry any message. Bulk connections are
// opened for the first large message or after `bulk_connect_delay`. A ping therefore costs the peer
// one socket, and a long-lived peer gets the full set that socklnd expects. As in socklnd, the
// failure of one connection closes all of them.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "drivers/tcp/connection.hpp"
#include "drivers/tcp/connector.hpp"
#include "fabric/driver.hpp"

namespace ulnet::tcp {

/// What a link's hellos say about the local side.
struct Identity {
  Pid pid = lustre_pid;
  std::uint64_t incarnation = 0;
  /// The number of links that the driver has aborted. The reset may not reach the peer, which then
  /// keeps half-open connections until a hello has another incarnation. So if this is not null,
  /// each later hello adds it to `incarnation`.
  std::atomic<std::uint32_t>* abort_count = nullptr;
};

class Link : public fabric::Link, private Connection::Owner {
 public:
  Link(fabric::LinkContext& context, Identity identity, std::span<std::byte> scratch);

  /// Replies to the hello of an incoming connection, and either adds the connection or refuses it.
  void accept_connection(Handshake handshake);

  void send(fabric::OutgoingMessage& message) override;
  [[nodiscard]] bool is_lingering() const override;
  [[nodiscard]] bool is_idle() const override;
  void close(const Error& error) override;

 protected:
  /// Called when the first connection is established, before the queued messages are sent.
  /// `keeps_pid` is false if the peer derives a PID from the source port of each connection.
  virtual void on_connected(bool /*keeps_pid*/) {}
  virtual void on_refused(unsigned /*refusal_count*/) {}
  /// Called when the connections were lost or could not be opened.
  virtual void on_failure(const Error& error) { context_.on_link_failure(error); }
  /// Returns true if the link, which has no connection, should open one.
  [[nodiscard]] virtual bool needs_connection() const { return !send_queue_.empty(); }

  [[nodiscard]] fabric::LinkContext& get_context() const { return context_; }
  [[nodiscard]] std::span<std::byte> get_scratch() const { return scratch_; }
  [[nodiscard]] std::uint64_t get_incarnation() const { return incarnation_; }
  void start_connect();
  [[nodiscard]] bool is_connecting() const { return connector_ != nullptr; }
  /// Queues messages, although connected, until resume_sending() or a failure.
  void pause_sending();
  void resume_sending();

 private:
  /// Determines how often check_health() runs.
  enum class Activity : std::uint8_t {
    idle,        ///< No I/O is in progress; checks are infrequent.
    monitoring,  ///< I/O was in progress at the last check; checks run every get_check_period().
    sending,     ///< Like `monitoring`, and a message has been sent since the last check.
  };

  /// The initiator of the first connection also opens the bulk connections.
  enum class BulkState : std::uint8_t {
    passive,    ///< This side opens none.
    deferred,   ///< This side opens them for a large message, or when `bulk_timer_` expires.
    requested,  ///< This side opens all that are missing.
  };

  void fail(Error error) override;
  void send_zero_copy_ack(std::uint64_t cookie) override;

  void transmit(fabric::OutgoingMessage& message);
  [[nodiscard]] Connection& select_connection(ConnectionType preferred) const;
  [[nodiscard]] Hello make_hello(ConnectionType type) const;
  void add_connection(Handshake handshake, ConnectionType type, bool keeps_pid);
  void detect_restart(const Hello& peer_hello);
  void disconnect();
  void log(LogLevel level, std::string_view event);

  [[nodiscard]] Duration select_timeout(Duration failover_timeout, Duration default_timeout) const;
  [[nodiscard]] Duration get_check_period() const;
  void mark_sending();
  void check_health();

  [[nodiscard]] bool is_racing(ConnectionType type) const;
  [[nodiscard]] std::optional<ConnectionType> get_missing_type() const;
  void request_bulk_connections();
  void handle_connect_result(ConnectionType type, Result<Handshake> result);
  void handle_connect_failure(const Error& error);
  void start_backoff(unsigned retry_count);
  void update_blocked_reason();
  void fail_queued_messages(const Error& error);

  fabric::LinkContext& context_;
  runtime::Loop& loop_;
  const TcpConfig& config_;
  Identity identity_;
  std::uint64_t incarnation_;
  std::span<std::byte> scratch_;

  std::vector<std::unique_ptr<Connection>> connections_;
  std::uint32_t version_;
  std::uint64_t peer_incarnation_ = 0;
  /// Set from the first failure until disconnect() has closed the connections.
  std::optional<Error> failure_;
  runtime::Job disconnect_job_{runtime::Delegate::bind<&Link::disconnect>(this)};

  Activity activity_ = Activity::idle;
  Instant last_activity_time_;
  Duration keepalive_interval_{};
  runtime::Timer health_timer_{runtime::Delegate::bind<&Link::check_health>(this)};

  /// Messages that wait for a connection.
  fabric::OutgoingList send_queue_;
  bool paused_ = false;
  std::unique_ptr<Connector> connector_;
  BulkState bulk_state_ = BulkState::passive;
  unsigned failed_connect_count_ = 0;
  unsigned refusal_count_ = 0;
  runtime::Timer backoff_timer_{runtime::Delegate::bind<&Link::start_connect>(this)};
  runtime::Timer bulk_timer_{runtime::Delegate::bind<&Link::request_bulk_connections>(this)};
};

}  // namespace ulnet::tcp
