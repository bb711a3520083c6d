// All connections between one local NID and one peer NID.
//
// The side that has a message to send and no connection connects. A simultaneous connection request
// is never rejected: a second connection is harmless, and kernel versions resolve the race
// differently.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "drivers/o2ib/verbs/connection.hpp"
#include "fabric/driver.hpp"

namespace ulnet::o2ib {

class Link final : public fabric::Link, private Connection::Owner {
 public:
  Link(fabric::LinkContext& context, ConnectionManager& manager, std::uint64_t incarnation);

  /// Accepts a connection request that passed validation.
  void accept(CmId request_id, const ConnectionSetup& setup);

  void send(fabric::OutgoingMessage& message) override;
  [[nodiscard]] bool is_lingering() const override;
  [[nodiscard]] bool is_idle() const override {
    return connections_.empty() && !reconnect_timer_.is_armed();
  }
  void close(const Error& error) override;

 private:
  void on_state_change() override { context_.loop.defer(update_job_); }
  void update_connections();
  void destroy_connection(std::unique_ptr<Connection> connection);
  void on_connect_failure(const Connection& connection, const ConnectionFailure& failure);
  void connect();
  Connection& add_connection(const ConnectionSetup& setup);
  void close_stale_connections(const EndpointId& peer);
  Connection* select_connection(const fabric::OutgoingMessage& message);
  void queue_message(fabric::OutgoingMessage& message);
  void fail_queued_messages(const Error& error);

  fabric::LinkContext& context_;
  ConnectionManager& manager_;
  const O2ibConfig& config_;
  /// The parameters of outgoing connection requests. Rejections update them.
  ConnectionSetup offer_;

  std::vector<std::unique_ptr<Connection>> connections_;
  std::size_t round_robin_index_ = 0;
  bool connected_ = false;
  /// Messages that wait for a connection.
  fabric::OutgoingList queued_messages_;
  unsigned failure_count_ = 0;
  runtime::Job update_job_{runtime::Delegate::bind<&Link::update_connections>(this)};
  runtime::Timer reconnect_timer_{runtime::Delegate::bind<&Link::update_connections>(this)};
};

}  // namespace ulnet::o2ib
